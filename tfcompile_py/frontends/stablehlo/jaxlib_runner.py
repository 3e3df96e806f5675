"""Run a Program's original module in jaxlib, on a GPU if JAX has one. Neither our reader nor our passes have a part."""

import os
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jax.extend import backend
from jaxlib import _jax, utils
from jaxlib.cpu import _lapack
from jaxlib.mlir import ir
from jaxlib.mlir.dialects import func, stablehlo

from tfcompile_py.errors import TargetError, UnsupportedError
from tfcompile_py.frontends.stablehlo.jax_factorizations import spell_factorizations
from tfcompile_py.ir.mlir import find_main, parse_module, read_type, to_bytecode
from tfcompile_py.ir.printer import print_module
from tfcompile_py.ir.program import Program


def load(program: Program) -> Callable[[Sequence[np.ndarray]], list[np.ndarray]]:
    """A function from the feeds and variables to the fetches and written variables. Random state is XLA's own."""
    device = _default_device()
    parsed = parse_module(program.module or print_module(program))
    spell_factorizations(parsed)
    _ask_for_full_precision(parsed)
    bounded = [(index, axis) for index, result in enumerate(program.body.results) for axis in result.type.bounded]
    if bounded:
        _return_sizes(parsed, bounded)
    module = to_bytecode(parsed)
    if b"lapack_" in module:
        _lapack.initialize()
    options = backend.get_compile_options(num_replicas=1, num_partitions=1)
    try:
        executable = device.client.compile_and_load(module, _jax.DeviceList((device,)), options)
    except jax.errors.JaxRuntimeError as error:
        raise UnsupportedError(f"jaxlib cannot compile the model: {str(error)[:1000]}") from None
    with jax.enable_x64():
        weights = [jax.device_put(weight, device) for weight in program.module_weights]
    result_count = len(program.body.results)

    def run(arguments: Sequence[np.ndarray]) -> list[np.ndarray]:
        with jax.enable_x64():
            # XLA consumes an argument that it updates in place, as it does the front end's scratch variables.
            pairs = zip(weights, program.module_weights, strict=True)
            kept = [jax.device_put(np.array(array), device) if held.is_deleted() else held for held, array in pairs]
            results = executable.execute([*(jax.device_put(array, device) for array in arguments), *kept])
        outputs = [np.array(result) for result in results[:result_count]]
        for (index, axis), size in zip(bounded, results[len(results) - len(bounded) :], strict=True):
            outputs[index] = outputs[index].take(range(min(int(size), outputs[index].shape[axis])), axis)
        return outputs

    return run


def _ask_for_full_precision(module: Any) -> None:
    """Left to itself, a GPU multiplies float32 in TF32, and a TPU in bfloat16."""

    def visit(op: Any) -> ir.WalkResult:
        dialect, _, name = op.name.partition(".")
        if name in ("dot", "dot_general", "convolution", "dynamic_conv"):
            highest = ir.Attribute.parse(f"#{dialect}<precision HIGHEST>")
            op.attributes["precision_config"] = ir.ArrayAttr.get([highest, highest])
            if "algorithm" in op.attributes:
                del op.attributes["algorithm"]
        return ir.WalkResult.ADVANCE

    with module.context:
        module.operation.walk(visit)


def _return_sizes(module: Any, bounded: Sequence[tuple[int, int]]) -> None:
    """jaxlib does not reveal a result's true size, so make each result whole and return its sizes after the others."""
    main = find_main(module)
    *_, terminator = main.entry_block.operations
    results, sizes = list(terminator.operands), []
    with module.context, terminator.location, ir.InsertionPoint(terminator):
        for index, axis in bounded:
            bound = ir.DenseElementsAttr.get(np.array(read_type(results[index].type).shape[axis], np.int32).data)
            sizes.append(stablehlo.get_dimension_size(results[index], axis))
            results[index] = stablehlo.set_dimension_size(results[index], stablehlo.constant(bound), axis)
        func.ReturnOp(results + sizes)
        function_type = ir.FunctionType.get(main.type.inputs, [value.type for value in results + sizes])
        main.attributes["function_type"] = ir.TypeAttr.get(function_type)
    terminator.erase()
    if "res_attrs" in main.attributes:
        del main.attributes["res_attrs"]


def _default_device() -> Any:
    # JAX silences XLA's notes through the environment, which is too late once our reader has loaded jaxlib.
    if os.environ.get("TF_CPP_MIN_LOG_LEVEL") == "1":
        utils.absl_set_min_log_level(1)
    try:
        return jax.local_devices()[0]
    except (RuntimeError, AssertionError) as error:
        reason = str(error) or "the platform is not installed"
        raise TargetError(f"JAX has no device ({reason}); unset JAX_PLATFORMS, or set it to 'cpu'") from None
