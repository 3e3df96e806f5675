"""Count the instructions that models take on emulated Cortex-M boards, and check their results against this machine's.

    python -m benchmarks.boards kws.tflite vww.tflite

It needs qemu-system-arm, and arm-none-eabi-gcc with newlib. QEMU's `-icount shift=0` advances the clock by one
nanosecond for each instruction, so a timer counts instructions. They are not cycles.
"""

import argparse
import json
import subprocess
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

import tfcompile_py

_EXAMPLE = Path(__file__).parents[1] / "examples" / "board"
_MAIN = """
#include <stdio.h>
#include "model.h"

static char workspace[MODEL_WORKSPACE_BYTES + 1];
%(arrays)s
#if MODEL_STATE_BYTES
static _Alignas(64) char state[MODEL_STATE_BYTES];
#define MEMORY state, workspace
#else
#define MEMORY workspace
#endif

/* SysTick counts down, in 24 bits. */
static volatile uint32_t *const systick = (volatile uint32_t *)0xE000E010;
static void start(void) { systick[0] = 0, systick[1] = 0xFFFFFF, systick[2] = 0, systick[0] = 5; }
static uint32_t ticks(void) { return -systick[2] & 0xFFFFFF; }

int main(void) {
  FILE *feeds = fopen("feeds", "rb"), *fetches = fopen("fetches", "wb");
  %(reads)s
#if MODEL_STATE_BYTES
  model_reset(state);
#endif
  uint32_t trips = 1000000;
  start();
  __asm__ volatile(".syntax unified\\n 1: subs %%0, #1\\n bne 1b" : "+l"(trips) : : "cc");
  double instructions_per_tick = 2e6 / ticks();
  volatile uint32_t *stack;
  __asm__ volatile("mov %%0, sp" : "=r"(stack));
  int words = 1 << 16; /* Paint them, to see afterwards how deep the call went. */
  for (int i = 1; i <= words; i++) stack[-i] = 0xDEADBEEF;
  start();
  int status = model_run(%(arguments)s, MEMORY);
  uint32_t taken = ticks();
  if (systick[0] >> 16 & 1) return 71; /* It ran out. */
  while (words && stack[-words] == 0xDEADBEEF) words--;
  printf("[%%.0f, %%d, %%d]", taken * instructions_per_tick, MODEL_WORKSPACE_BYTES, 4 * words);
  %(writes)s
  return fclose(fetches) || status;
}
"""


@dataclass(frozen=True)
class Board:
    machine: str
    core: str
    triple: str

    @property
    def compiler(self) -> tuple[str, ...]:
        flags = (f"-mcpu={self.core}", f"-mfloat-abi={'hard' if self.triple.endswith('hf') else 'soft'}", "-O2")
        support = (
            "--specs=rdimon.specs",
            "-Wl,-z,noexecstack",
            "-T",
            str(_EXAMPLE / "mps.ld"),
            str(_EXAMPLE / "startup.c"),
        )
        return ("arm-none-eabi-gcc", *flags, *support)

    @property
    def emulator(self) -> tuple[str, ...]:
        return (
            "qemu-system-arm",
            "-M",
            self.machine,
            "-display",
            "none",
            "-semihosting",
            "-icount",
            "shift=0",
            "-kernel",
        )


BOARDS = {
    "M4": Board("mps2-an386", "cortex-m4", "thumbv7em-none-eabihf"),
    "M55": Board("mps3-an547", "cortex-m55", "thumbv8.1m.main-none-eabihf"),
}


@dataclass(frozen=True)
class Count:
    instructions: int
    workspace_bytes: int
    stack_bytes: int
    code_bytes: int
    constant_bytes: int
    has_hosts_bits: bool


def count(model: Path, boards: Sequence[Board], folder: Path) -> list[Count]:
    host = tfcompile_py.compile(model)
    generator = np.random.default_rng(0)
    feeds = [_sample(generator, feed.shape, feed.dtype) for feed in host.feeds]
    results = host(*feeds)
    fetches = list(results) if isinstance(results, tuple | list) else [results]
    (folder / "feeds").write_bytes(b"".join(feed.tobytes() for feed in feeds))
    (folder / "main.c").write_text(_main(feeds, fetches))

    def run(*command: str) -> str:
        return subprocess.run(command, cwd=folder, check=True, stdout=subprocess.PIPE, text=True, timeout=60).stdout

    counts = []
    for board in boards:
        tfcompile_py.compile(model, target=board.triple, name="model").save(folder)
        run(*board.compiler, "main.c", "model.o", "-lm", "-o", "main.elf")
        instructions, workspace, stack = json.loads(run(*board.emulator, "main.elf"))
        sections = [line.split() for line in run("arm-none-eabi-size", "-A", "model.o").splitlines() if line]
        code, constants = (sum(int(s[1]) for s in sections if s[0].startswith(name)) for name in (".text", ".rodata"))
        same = (folder / "fetches").read_bytes() == b"".join(fetch.tobytes() for fetch in fetches)
        counts.append(Count(instructions, workspace, stack, code, constants, same))
    return counts


def _sample(generator: np.random.Generator, shape: Sequence[int], dtype: np.dtype) -> np.ndarray:
    if dtype.itemsize == 1:
        return generator.integers(0, 256, shape).astype(dtype)
    return generator.uniform(size=shape).astype(dtype)


def _main(feeds: Sequence[np.ndarray], fetches: Sequence[np.ndarray]) -> str:
    sizes = {f"array{index}": array.nbytes for index, array in enumerate((*feeds, *fetches))}
    names = list(sizes)
    return _MAIN % {
        "arrays": "\n".join(f"static _Alignas(8) char {name}[{size}];" for name, size in sizes.items()),
        "reads": " ".join(f"fread({name}, 1, sizeof {name}, feeds);" for name in names[: len(feeds)]),
        "writes": " ".join(f"fwrite({name}, 1, sizeof {name}, fetches);" for name in names[len(feeds) :]),
        "arguments": ", ".join(f"(void *){name}" for name in names),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("models", nargs="+", type=Path, metavar="MODEL.tflite")
    print("| Model | Core | M instructions | Workspace | Stack | Code | Constants | Host's bits |\n" + "|---" * 8 + "|")
    for model in parser.parse_args().models:
        with tempfile.TemporaryDirectory() as folder:
            for core, c in zip(BOARDS, count(model, list(BOARDS.values()), Path(folder)), strict=True):
                sizes = f"{c.workspace_bytes:,} | {c.stack_bytes:,} | {c.code_bytes:,} | {c.constant_bytes:,}"
                same = "yes" if c.has_hosts_bits else "no"
                print(f"| {model.stem} | {core} | {c.instructions / 1e6:.4g} | {sizes} | {same} |", flush=True)


if __name__ == "__main__":
    main()
