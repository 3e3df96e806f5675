"""Link a WebAssembly object, and wrap it in an ES module with types."""

import os
import shlex
import subprocess
import tempfile
from pathlib import Path
from typing import Any
from urllib.parse import quote

from tfcompile_py.abi import Layout, Routine
from tfcompile_py.artifacts import weight_file
from tfcompile_py.artifacts.artifact import Artifact
from tfcompile_py.artifacts.c_names import c_type
from tfcompile_py.artifacts.header import template
from tfcompile_py.errors import ArtifactError, UnsupportedError
from tfcompile_py.ir.signature import Port, Variable

_STACK_BYTES = 1 << 16
_ARRAYS = {
    "bool": "Uint8Array",
    "float": "Float32Array",
    "double": "Float64Array",
    "int64_t": "BigInt64Array",
    "uint64_t": "BigUint64Array",
    **{f"{sign}{bits}_t": f"{sign.title()}{bits}Array" for sign in ("int", "uint") for bits in (8, 16, 32)},
}
_AS_IN_C = "acos asin atan atan2 cbrt cos cosh exp expm1 log log1p log2 sin sinh tan tanh"
# A page has no C library, so the module is given these. Each also serves as its float32 form.
_MATHS = {
    **{name: f"Math.{name}" for name in _AS_IN_C.split()},
    "erf": "erf",
    "exp2": "(x) => 2 ** x",
    "exp10": "(x) => 10 ** x",
    "fmax": "(x, y) => (x > y || y !== y ? x : y)",
    "fmin": "(x, y) => (x < y || y !== y ? x : y)",
    "fmod": "(x, y) => x % y",
    "pow": "(x, y) => (x === 1 || (x === -1 && Math.abs(y) === Infinity) ? 1 : x ** y)",
    "round": "(x) => Math.sign(x) * Math.round(Math.abs(x))",
}
_IMPORTS = ("memcpy", "memmove", "memset", *(name + suffix for name in _MATHS for suffix in ("", "f")))


def is_for_browsers(artifact: Artifact) -> bool:
    """Emscripten has shared libraries of its own."""
    triple = artifact.targets[0].triple
    return triple.startswith("wasm") and "emscripten" not in triple


def render(artifact: Artifact) -> dict[str, bytes]:
    layout = artifact.layout
    for port in (port for routine in layout.routines for port in routine.signature.sizes):
        raise UnsupportedError(
            f"the module for a page cannot take the named size {port.name!r}; give it a shape for each size that you "
            "need, or leave out --shared and link the object yourself"
        )
    variables = {v.name: v for routine in layout.routines for v in routine.signature.variables if not v.history}
    facts = {
        "source": artifact.source,
        "layout": layout,
        "stem": quote(os.fsencode(artifact.name)),
        "maths": _MATHS,
        "routines": {_method(layout, routine): routine for routine in layout.routines},
        "kept": [layout.kept_buffers(routine, int, -1) for routine in layout.routines],
        "variables": variables,
        "describe": _describe,
        "weights_start": weight_file.MAGIC + layout.weights_fingerprint,
    }
    files = {f"{artifact.name}.{kind}": template(f"module.{kind}.j2").render(facts).encode() for kind in ("js", "d.ts")}
    return {f"{artifact.name}.wasm": _link(artifact), **files}


def _method(layout: Layout, routine: Routine) -> str:
    return routine.symbol.removeprefix(f"{layout.prefix}_")


def _describe(tensor: Port | Variable) -> dict[str, Any]:
    described: dict[str, Any] = {
        "name": tensor.name,
        "dtype": tensor.dtype.name,
        "shape": tensor.shape,
        "array": _ARRAYS[c_type(tensor.dtype)],
    }
    if isinstance(tensor, Port) and tensor.bounded:
        described["bounded"] = True
    if isinstance(tensor, Port) and tensor.scale is not None:
        described |= {"scale": float(tensor.scale), "zeroPoint": int(tensor.zero_point)}
    if isinstance(tensor, Port) and tensor.stream_axis is not None:
        described |= {"streamAxis": tensor.stream_axis, "delay": tensor.delay}
    return described


def _link(artifact: Artifact) -> bytes:
    assert artifact.code is not None
    linker, layout = shlex.split(os.environ.get("WASM_LD", "")) or ["wasm-ld"], artifact.layout
    exports = ["__heap_base", layout.symbol("call"), *([layout.symbol("reset")] if layout.state_bytes else [])]
    flags = ["--no-entry", "--strip-all", "--stack-first", f"-zstack-size={_STACK_BYTES}"]
    flags += ["--allow-undefined-file=imports", *(f"--export={name}" for name in exports)]
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "model.o").write_bytes(artifact.code)
        Path(folder, "imports").write_text("\n".join(_IMPORTS))
        command = [*linker, *flags, "model.o", "-o", "model.wasm"]
        try:
            linked = subprocess.run(command, cwd=folder, capture_output=True, text=True, errors="replace")
        except OSError as error:
            raise ArtifactError(
                f"a .wasm file needs LLVM's linker, and {linker[0]!r} cannot be run ({error.strerror}); "
                "install the package lld, or set WASM_LD to the linker's path"
            ) from error
        if linked.returncode:
            raise ArtifactError(
                f"{linker[0]} cannot link {artifact.name}.wasm; leave out --shared, and link {artifact.name}.o with "
                f"a C library such as wasi-libc\n{linked.stderr.strip()}"
            )
        return Path(folder, "model.wasm").read_bytes()
