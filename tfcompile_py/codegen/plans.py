"""Find the Plan for each step that XLA generated no code for."""

import math
from contextlib import ExitStack
from functools import partial

from tfcompile_py.codegen.kernel_set import KernelSet
from tfcompile_py.ir import TensorType
from tfcompile_py.kernels import Frame, Phase, Plan, general, plan_claimed
from tfcompile_py.llvm.builder import Builder
from tfcompile_py.llvm.functions import call_for
from tfcompile_py.schedule.steps import Claimed, Library


def plan_step(step: Claimed | Library, kernels: KernelSet, threads: int) -> Plan:
    target = kernels.target
    if isinstance(step, Claimed):
        return plan_claimed(step.op, target, threads)
    operands, results = [each.type for each in step.operands], [each.type for each in step.results]
    match step.name:
        case "dot":
            return general.plan_dot(operands[0], operands[1], results[0], target, **step.attributes)
        case "convolution":
            return general.plan_convolution(operands[0], operands[1], results[0], target, **step.attributes)
        case "fft":
            return general.plan_fft(operands[0], results[0], target, **step.attributes)
        case "top_k":
            return general.plan_top_k(operands[0], target, **step.attributes)
        case "sort":
            less = kernels.add_comparator(step.attributes["less"], step.results)
            return general.plan_sort(
                results,
                target,
                dimension=step.attributes["dimension"],
                less=lambda b, pointers: call_for(b, bool, less, *pointers),
            )
    emit = partial(_transpose, type_=operands[0], **step.attributes)
    return Plan(f"transpose {operands[0]}", [Phase(emit, cycles=operands[0].size)])


def _transpose(b: Builder, frame: Frame, *, type_: TensorType, permutation: tuple[int, ...]) -> None:
    (operand,), (result,) = frame.operands, frame.results
    source = destination = b.index(0)
    with ExitStack() as loops:
        for axis in permutation:
            position = loops.enter_context(b.loop(type_.shape[axis]))
            source += position * math.prod(type_.shape[axis + 1 :])
            destination = destination * type_.shape[axis] + position
        result[destination] = operand[source]
