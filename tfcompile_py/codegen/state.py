"""Lay out the state that the routines of an object share, and write its initial bytes."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from tfcompile_py.errors import ConfigError
from tfcompile_py.ir import TensorType
from tfcompile_py.ir.signature import Signature, Variable
from tfcompile_py.llvm.builder import Pointer
from tfcompile_py.llvm.functions import weights_at
from tfcompile_py.llvm.machine import Weights
from tfcompile_py.schedule import random
from tfcompile_py.schedule.steps import aligned


@dataclass(frozen=True)
class State:
    nbytes: int
    variable_offsets: dict[str, int]
    random_offset: int | None
    initial: dict[int, np.ndarray]  # By offset; all other bytes are zero.

    def emit_reset(self, state: Pointer, weights: Weights) -> None:
        b = state.b
        b.clear(state, self.nbytes)
        for offset, array in self.initial.items():
            b.copy(state + offset, weights_at(b, weights.add(array)), array.nbytes)


def lay_out_state(signatures: Iterable[Signature], is_random: bool) -> State:
    variables: dict[str, Variable] = {}
    for variable in (variable for signature in signatures for variable in signature.variables):
        first = variables.setdefault(variable.name, variable)
        if _type(first) != _type(variable):
            raise ConfigError(
                f"the variable '{variable.name}' is {_type(first)} in one signature and {_type(variable)} in another; "
                "compile them separately"
            )
    offsets, initial, end = {}, {}, 0
    for name, variable in variables.items():
        offsets[name] = end
        if variable.initial is not None:
            array = np.ascontiguousarray(np.broadcast_to(variable.initial, variable.shape), variable.dtype)
            if array.reshape(-1).view(np.uint8).any():
                initial[end] = array
        end += aligned(max(_type(variable).nbytes, 1))
    if not is_random:
        return State(end, offsets, None, initial)
    return State(end + random.STATE.nbytes, offsets, end, {**initial, end: random.INITIAL_STATE})


def _type(variable: Variable) -> TensorType:
    return TensorType(variable.shape, variable.dtype)
