"""Quantize float programs, and turn the arithmetic between `dequantize` and `quantize` ops into integer arithmetic.

`quantizer` narrows the weights and marks the activations that `placement` chooses, with the ranges from `calibration`;
without ranges, `run_time` writes the layer. `lowering` then treats those marks and a front end's alike.
"""

from collections.abc import Iterable, Iterator

import numpy as np
from numpy.typing import DTypeLike

from tfcompile_py.ir import Block, Program
from tfcompile_py.passes import simplify
from tfcompile_py.passes.quantizing.calibration import Arrays, observe
from tfcompile_py.passes.quantizing.lowering import Lowering
from tfcompile_py.passes.quantizing.quantizer import Quantizer, Ranges, Recipe
from tfcompile_py.passes.shapes import spread_short_runs_first
from tfcompile_py.passes.weights import gate_weights

__all__ = ["Recipe", "each_layer_alone", "is_quantized", "quantize_program", "to_integers"]


def is_quantized(program: Program) -> bool:
    return any(op.name in ("quantize", "dequantize") for op in program.body.walk())


def simplified(program: Program) -> Block:
    """Two rules serve float kernels only: one makes weights depend on the input, the other writes out a broadcast."""
    return simplify(program.body, without=(gate_weights, spread_short_runs_first))


def with_body(program: Program, body: Block) -> Program:
    """The module that it was read from no longer describes it."""
    return Program(body, program.signature)


def to_integers(program: Program, byte: DTypeLike = np.uint8, rounds_biases: bool = False) -> Program:
    """`byte` is the signedness that the target's instructions take. It changes no result."""
    if not is_quantized(program):
        return program
    body = simplified(program)
    return with_body(program, Lowering(body, np.dtype(byte), rounds_biases).block(body))


def quantize_program(program: Program, recipe: Recipe, samples: Iterable[Arrays] = ()) -> Program:
    """Without `samples`, ranges are taken at run time. The result is for `to_integers`."""
    quantizer, ranges = _calibrated(program, recipe, samples)
    return with_body(program, quantizer.rewrite(ranges))


def each_layer_alone(program: Program, recipe: Recipe, samples: Iterable[Arrays]) -> Iterator[tuple[str, Program]]:
    """Each layer's node, and the program in which only that layer is quantized."""
    quantizer, ranges = _calibrated(program, recipe, samples)
    for layer in quantizer.layers:
        yield layer.location, with_body(program, quantizer.rewrite(ranges, only=layer))


def _calibrated(program: Program, recipe: Recipe, samples: Iterable[Arrays]) -> tuple[Quantizer, Ranges]:
    simple = with_body(program, simplified(program))
    quantizer = Quantizer(simple.body, recipe)
    return quantizer, observe(simple, quantizer.measured, samples) if quantizer.measured else {}
