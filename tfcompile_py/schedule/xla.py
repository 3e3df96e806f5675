"""Run XLA's CPU compiler, and take from it the executable's description and the IR of its kernels.

The objects that XLA emits are of no use: they are for this machine alone, and not position-independent.
"""

import ctypes
import io
import os
import re
import shutil
import tempfile
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any

from google.protobuf import proto
from jaxlib import _jax, utils

from tfcompile_py.errors import UnsupportedError
from tfcompile_py.host.xla_flags import xla_flags_hidden
from tfcompile_py.protos import xla_executable_pb2 as pb
from tfcompile_py.protos.xla_options_pb2 import BuildOptions, CompileOptions, DebugOptions
from tfcompile_py.schedule.prepare import OPAQUE_CALL
from tfcompile_py.schedule.shielding import shield_arithmetic
from tfcompile_py.schedule.steps import Function

_EXPORTED_FUNCTION = re.compile(r'^define (?!internal|private)[^@]*@"?([^"(]+)', re.MULTILINE)
_MEMORY_OPTIMIZED_SCHEDULER = 1
_FATAL = 3


def compile_module(
    module: str, nodes: Mapping[str, str], dump_dir: Path | None
) -> tuple[pb.Executable, dict[str, Function]]:
    """`nodes` has the names that an error shows in place of the module's locations."""
    client, shielded = _client(), shield_arithmetic(module)

    with tempfile.TemporaryDirectory(prefix="tfcompile-py-") as folder:
        options = _jax.CompileOptions.ParseFromString(_options(folder).SerializeToString())
        try:
            compiled = client.compile_and_load(shielded, _jax.DeviceList(tuple(client.devices())), options)
        except _jax.JaxRuntimeError as error:
            reason = re.sub(r"\w+", lambda word: nodes.get(word[0], word[0]), str(error)[:1000])
            raise UnsupportedError(f'XLA cannot compile the model ({reason}); try backend="numpy"') from None
        texts = [path.read_text(encoding="utf-8") for path in Path(folder).glob("*.ir-with-opt.ll")]
        if dump_dir is not None:
            for path in Path(folder).glob("*after_optimizations.txt"):
                shutil.copyfile(path, dump_dir / "fused.hlo")
    stream = io.BytesIO(compiled.serialize())
    proto.parse_length_prefixed(pb.Header, stream)
    functions = {name: Function(name, text) for text in texts for name in _EXPORTED_FUNCTION.findall(text)}
    return pb.Envelope.FromString(stream.read()).executable, functions


def _options(dump_to: str) -> CompileOptions:
    """Every option, so that neither XLA_FLAGS nor this machine's CPU has a say in the result."""
    debug = DebugOptions(
        # Unoptimised kernels are scalar loops, which our LLVM vectorises for the real target.
        backend_optimization_level=0,
        backend_extra_options={"xla_cpu_disable_tiled_emitter": ""},
        # Small dots come as vector code all the same; every machine has vectors this wide.
        cpu_prefer_vector_width=128,
        # The first depends on the core count, and the second on the addresses of objects.
        disable_hlo_passes=["cpu-parallel-task-assigner", "small-while-loop-hoisting"],
        cpu_scheduler_type=_MEMORY_OPTIMIZED_SCHEDULER,
        cpu_copy_insertion_use_region_analysis=True,
        cpu_parallel_codegen_split_count=1,
        enable_dumping=True,
        dump_to=dump_to,
        dump_max_hlo_modules=-1,
        # XLA's defaults.
        cpu_ftz=True,
        cpu_use_fusion_emitters=True,
        eliminate_hlo_implicit_broadcast=True,
        llvm_enable_alias_scope_metadata=True,
        llvm_enable_noalias_metadata=True,
        llvm_force_inline_before_split=True,
        multiheap_size_constraint_per_heap=-1,
        reduce_window_rewrite_base_length=16,
    )
    return CompileOptions(build=BuildOptions(device_ordinal=-1, debug=debug, replicas=1, partitions=1))


@cache
def _client() -> Any:
    """A client of our own, on which JAX's configuration has no bearing."""
    if os.environ.get("TF_CPP_MIN_LOG_LEVEL") != "0":
        utils.absl_set_min_log_level(_FATAL)
    with xla_flags_hidden():
        client = _jax.get_tfrt_cpu_client(asynchronous=False, num_devices=1)
        _jax.CompileOptions()  # The first use of the flags, after which XLA never reads them again.
    capsule = _new_capsule(ctypes.cast(_opaque_handler, ctypes.c_void_p), None, None)
    _jax.register_custom_call_target(OPAQUE_CALL, capsule, "cpu", api_version=1)
    return client


_Words = ctypes.POINTER(ctypes.c_void_p)
_new_capsule = ctypes.PYFUNCTYPE(ctypes.py_object, *[ctypes.c_void_p] * 3)(("PyCapsule_New", ctypes.pythonapi))


@ctypes.CFUNCTYPE(ctypes.c_void_p, _Words)
def _opaque_handler(frame: Any) -> None:
    """XLA compiles a custom call only if it has a handler. This one is asked for its FFI version, and never run."""
    extension = ctypes.cast(frame[1], _Words)  # XLA_FFI_CallFrame.extension_start
    metadata = ctypes.cast(extension[3], ctypes.POINTER(ctypes.c_int32))  # XLA_FFI_Metadata_Extension.metadata
    metadata[6], metadata[7] = 0, 3  # XLA_FFI_Metadata.api_version: major and minor
