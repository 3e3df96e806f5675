"""Start one of the back ends on an artifact. Only the one that is asked for is imported."""

import warnings

from tfcompile_py.artifacts.artifact import Artifact
from tfcompile_py.errors import ArtifactError, ConfigError, TargetError
from tfcompile_py.ir.program import Program
from tfcompile_py.runtime.engine import Engine
from tfcompile_py.runtime.interpreted import ProgramEngine, Runner
from tfcompile_py.runtime.native import ForeignEngine, NativeEngine, why_foreign


def check_name(backend: str, *known: str) -> None:
    if backend not in known:
        raise ConfigError(f"the back end must be one of {', '.join(map(repr, known))}, not {backend!r}")


def _start_numpy(artifact: Artifact) -> Engine:
    from tfcompile_py import interpreter

    def prepare(program: Program) -> Runner:
        return lambda arguments, generator: interpreter.run(program, arguments, generator=generator)

    is_random = any(interpreter.is_random(by_size[0]) for by_size in artifact.programs)
    return ProgramEngine(artifact, "numpy", prepare, is_random)


def _start_jax(artifact: Artifact) -> Engine:
    from tfcompile_py.frontends.stablehlo import jaxlib_runner

    def prepare(program: Program) -> Runner:
        run = jaxlib_runner.load(program)
        return lambda arguments, _: run(arguments)

    return ProgramEngine(artifact, "jax", prepare, is_random=False)  # XLA keeps its own random state.


def fall_back(artifact: Artifact, reason: str) -> Engine:
    warnings.warn(f"falling back to the much slower numpy back end, because {reason}", RuntimeWarning, stacklevel=4)
    engine = _start_numpy(artifact)
    engine.fallback_reason = reason if artifact.code is None else ""
    return engine


def start(artifact: Artifact, backend: str) -> Engine:
    """Native code for another machine gives an engine that refuses to run."""
    if backend == "native":
        return ForeignEngine(artifact) if why_foreign(artifact) else NativeEngine(artifact)
    return _start_jax(artifact) if backend == "jax" else _start_numpy(artifact)


def start_saved(artifact: Artifact, backend: str | None) -> Engine:
    """Start an artifact that was read from files, or say why it cannot run here."""
    backend = backend or ("numpy" if artifact.code is None else "native")
    check_name(backend, "native", "numpy", "auto")
    how_to_keep = "compile it with --keep_program (keep_program=True in Python)"
    if backend == "numpy":
        if not artifact.programs:
            replaced = "" if artifact.weights is None else ", or its weights have been replaced since"
            raise ArtifactError(
                f"{artifact.name!r} was saved without the program that numpy runs{replaced}; {how_to_keep}"
            )
        return start(artifact, "numpy")
    obstacle = f"{artifact.name!r} was saved without native code" if artifact.code is None else why_foreign(artifact)
    if not obstacle:
        return start(artifact, "native")
    if not artifact.programs:
        raise TargetError(f"{obstacle}. Compile it for this machine, or {how_to_keep} and load it with backend='auto'")
    if backend == "native":
        raise TargetError(f"{obstacle}. Load it with backend='numpy', or compile it for this machine")
    return fall_back(artifact, obstacle)
