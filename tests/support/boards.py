"""Build small JAX functions for a microcontroller, and run them on its emulated board."""

import numpy as np

from tests.support.objects import lower, source
from tests.support.toolchains import MICROCONTROLLERS
from tfcompile_py import claims
from tfcompile_py.codegen import build_object
from tfcompile_py.target import resolve_targets


def scheduled(function, feeds):
    program = lower(function, *feeds)
    return source(claims.optimize(program, winograd=False)), program


def build(routine, name):
    return build_object([routine], resolve_targets(MICROCONTROLLERS[name].triple), "model")


def run_on(name, routine, feeds, folder):
    arrays = [*feeds, *(np.zeros(port.shape, port.dtype) for port in routine.routine.signature.fetches)]
    starts = np.cumsum([0, *(array.nbytes + -array.nbytes % 8 for array in arrays)])[:-1]
    found = run_in_memory(name, routine, arrays, starts, folder)
    assert [x.tobytes() for x in found[: len(feeds)]] == [x.tobytes() for x in feeds]
    return found[len(feeds) :]


def run_in_memory(name, routine, arrays, starts, folder):
    """Put the feeds and fetches at byte offsets, and return what they hold after one call.

    The workspace starts as garbage, is not aligned, and has bytes on both sides that must stay as they are.
    """
    machine = MICROCONTROLLERS[name]
    machine.require()
    compiled = build(routine, name)
    before = bytearray(max(start + array.nbytes for array, start in zip(arrays, starts, strict=True)))
    for array, start in reversed(list(zip(arrays, starts, strict=True))):
        before[start : start + array.nbytes] = array.tobytes()
    (folder / "model.o").write_bytes(compiled.data)
    (folder / "before").write_bytes(before)
    call = compiled.layout.symbol("call")
    (folder / "main.c").write_text(f"""
        #include <stdint.h>
        #include <stdio.h>
        #include <string.h>
        int32_t {call}(int32_t, int64_t, void *const *, void *, void *);
        static char data[{len(before)}] __attribute__((aligned(8)));
        static char room[{compiled.layout.workspace_bytes} + 2 * 257];
        int main(void) {{
            void *const buffers[] = {{{", ".join(f"data + {start}" for start in starts)}}};
            FILE *in = fopen("before", "rb"), *out = fopen("after", "wb");
            memset(room, 0x5A, sizeof room);
            if (!fread(data, sizeof data, 1, in) || {call}(0, 1, buffers, room + 257, NULL)) return 1;
            for (size_t i = 0; i < 257; i++) if (room[i] != 0x5A || room[sizeof room - 1 - i] != 0x5A) return 2;
            return !fwrite(data, sizeof data, 1, out) || fclose(out);
        }}""")
    assert machine.run(machine.link(folder, "main.c", "model.o")) == 0
    after = (folder / "after").read_bytes()
    return [np.frombuffer(after, x.dtype, x.size, at).reshape(x.shape) for x, at in zip(arrays, starts, strict=True)]
