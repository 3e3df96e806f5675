"""Run an artifact's object inside this process."""

import ctypes
import dataclasses
import sys
import sysconfig
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tfcompile_py.abi import Status
from tfcompile_py.artifacts import weight_file
from tfcompile_py.artifacts.artifact import Artifact
from tfcompile_py.artifacts.wording import describe_target
from tfcompile_py.errors import TargetError
from tfcompile_py.runtime import entry, memory
from tfcompile_py.runtime.engine import Engine, leading_part
from tfcompile_py.runtime.jit import Library
from tfcompile_py.runtime.pool import shared_pool
from tfcompile_py.target import why_not_runnable

# Handing over the GIL can cost milliseconds when other threads want it, so a few microseconds of work keep it.
_BRIEF_WORK = 200_000
# The generated entry point relies on the GIL to have a workspace, and its arguments, to itself.
_HAS_GIL = not sysconfig.get_config_var("Py_GIL_DISABLED")
_RANDOM_BYTES = 16
_ADDRESS = ctypes.c_void_p
_CALL = ctypes.CFUNCTYPE(ctypes.c_int32, ctypes.c_int32, ctypes.c_int64, _ADDRESS, _ADDRESS, _ADDRESS)
_LOCATE = ctypes.CFUNCTYPE(_ADDRESS)
_FILL = ctypes.CFUNCTYPE(None, _ADDRESS)


def why_foreign(artifact: Artifact) -> str:
    """Say why this machine cannot run the object; empty if it can."""
    reasons = [why_not_runnable(*target) for target in artifact.targets]
    if not all(reasons):
        return ""
    return (
        f"{artifact.name!r} was compiled for {describe_target(artifact.targets)}, which this machine cannot run: "
        f"{min(reasons, key=len)}"
    )


class NativeEngine(Engine):
    """The caller has asked `why_foreign` first."""

    def __init__(self, artifact: Artifact) -> None:
        if artifact.weights is not None:  # Unpickling may have moved them.
            artifact = dataclasses.replace(artifact, weights=weight_file.aligned(artifact.weights))
        super().__init__(artifact, "native")
        assert artifact.code is not None
        self._layout = layout = artifact.layout
        self._state = memory.allocate(layout.state_bytes)
        for variable in (variable for routine in layout.routines for variable in routine.signature.variables):
            offset = layout.variable_offsets[variable.name]
            self.variables[variable.name] = np.ndarray(variable.shape, variable.dtype, self._state, offset)
        if layout.random_offset is not None:
            self.random = self._state[layout.random_offset :][:_RANDOM_BYTES]

        wanted = {"call": True, "reset": layout.state_bytes, "weights": layout.weight_bytes, "profile": artifact.steps}
        self._library = Library(artifact.code, [layout.symbol(name) for name, present in wanted.items() if present])
        if layout.weight_bytes:
            memory.move_to_huge_pages(_LOCATE(self._address("weights"))(), layout.weight_bytes)
        self._weights = 0 if artifact.weights is None else memory.address(artifact.weights)
        self._call = _CALL(self._address("call"))
        self._pool = shared_pool(layout.threads) if layout.threads > 1 and sys.platform != "win32" else 0
        self._idle_workspaces: list[np.ndarray] = []
        self.reset()

    def _address(self, name: str) -> int:
        return self._library[self._layout.symbol(name)]

    def _state_addresses(self, index: int) -> tuple[int, ...]:
        state, routine = memory.address(self._state), self._layout.routines[index]
        return tuple(self._layout.kept_buffers(routine, lambda offset: state + offset, self._weights))

    def reset(self) -> None:
        if self._layout.state_bytes:
            _FILL(self._address("reset"))(memory.address(self._state))

    def read_profile(self) -> np.ndarray:
        """The nanoseconds and runs of each of `artifact.steps` since the last read."""
        totals = np.zeros((len(self.artifact.steps), 2), np.uint64)
        if self.artifact.steps:
            _FILL(self._address("profile"))(memory.address(totals))
        return totals

    def run(
        self, index: int, batch: int, feeds: Sequence[np.ndarray], fetches: Sequence[np.ndarray]
    ) -> list[np.ndarray]:
        ports = self._layout.routines[index].signature.fetches
        shapes = {place: np.zeros(len(port.shape), np.int64) for place, port in enumerate(ports) if port.bounded}
        addresses = (*map(memory.address, (*feeds, *fetches, *shapes.values())), *self._state_addresses(index))
        try:
            workspace = self._idle_workspaces.pop()
        except IndexError:
            workspace = memory.allocate(self._layout.workspace_bytes)
        try:
            buffers = (_ADDRESS * len(addresses))(*addresses)
            status = self._call(index, batch, buffers, memory.address(workspace), self._pool)
        finally:
            self._idle_workspaces.append(workspace)
        if status != Status.OK:
            raise TargetError(
                f"{self.artifact.name!r}, compiled for {describe_target(self.artifact.targets)}, did not run: "
                f"{Status(status).name}. Compile it on this machine, or for an older CPU"
            )
        return [leading_part(fetch, shapes[i].tolist()) if i in shapes else fetch for i, fetch in enumerate(fetches)]

    def accelerate(self, indices: Sequence[int], results_type: type, call: Callable[..., Any]) -> Callable[..., Any]:
        routes = []
        for index in indices:
            signature, work = self._layout.routines[index].signature, self.artifact.work[index]
            if not signature.sizes and not any(port.bounded for port in signature.fetches):
                brief_rows = 0 if work is None else _BRIEF_WORK // max(work, 1)
                routes.append(entry.Route(index, signature, self._state_addresses(index), brief_rows))
        if not routes or not _HAS_GIL:
            return call
        callee = entry.Callee(self._address("call"), self._pool, self._idle_workspaces)
        return entry.make_entry(callee, routes, results_type, call)


class ForeignEngine(Engine):
    """Stands for code that was compiled for another machine: it can be saved, and not run."""

    def __init__(self, artifact: Artifact) -> None:
        super().__init__(artifact, "native")

    def run(
        self, index: int, batch: int, feeds: Sequence[np.ndarray], fetches: Sequence[np.ndarray]
    ) -> list[np.ndarray]:
        raise TargetError(f"{why_foreign(self.artifact)}. Save it and load it there, or compile with backend='auto'")

    def reset(self) -> None:
        """There is no state here."""
