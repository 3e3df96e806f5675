"""Everything that decides what is compiled, and how."""

import operator
import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from tfcompile_py.artifacts import c_names
from tfcompile_py.errors import ConfigError
from tfcompile_py.frontends import files
from tfcompile_py.frontends.protocol import Opening
from tfcompile_py.limits import EXTERNAL_WEIGHT_BYTES, Limits

Shape = tuple[int, ...]  # -1 marks an open first dimension.
GivenShape = tuple[Any, ...]  # A size may also be a name.
MAX_THREADS = 256
WEIGHT_TYPES = ("bf16", "f16", "int8", "int4")
ACTIVATION_TYPES = ("int8",)
CACHE_VARIABLE = "TFCOMPILE_PY_CACHE"
# The fields that `create` passes on unread.
_KINDS: dict[str, tuple[Any, str]] = {
    "allow_code": (bool, "True or False"),
    "checkpoint": (Path | None, "a path"),
    "dump_dir": (Path | None, "a path"),
    "external_weights": (bool, "True or False"),
    "limits": (Limits, "a tfcompile_py.Limits"),
    "name": (str, "a string"),
    "target_cpu": (str | None, "a string such as 'x86-64,x86-64-v3'"),
    "target_features": (str | None, "a string such as '+avx2,-fma'"),
}


def _default_cache() -> Path | None:
    """None if the cache is turned off."""
    chosen = os.environ.get(CACHE_VARIABLE)
    if chosen:
        return None if chosen.lower() == "off" else Path(chosen)
    home = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"))
    return home / "tfcompile-py" if home.is_absolute() else None


@dataclass(frozen=True)
class Options:
    """Make one with `create`, which takes the values in the forms that people write them."""

    graph: Any  # A Path, or a model in memory.
    config: Any = None
    signatures: tuple[str, ...] = ()
    tags: tuple[str, ...] | None = None
    checkpoint: Path | None = None
    allow_code: bool = False
    variables_to_feed: tuple[str, ...] | str = ()
    shapes: Mapping[str, tuple[GivenShape, ...]] = field(default_factory=dict)  # Each feed's alternatives.
    bounds: Mapping[str, int] = field(default_factory=dict)  # Of the sizes that have names.
    batch_sizes: tuple[int, ...] = ()
    stream: Mapping[str, int] = field(default_factory=dict)  # The axis along which each streamed feed comes in chunks.
    limits: Limits = field(default_factory=Limits)

    weight_type: str | None = None
    activation_type: str | None = None
    calibration: tuple[Any, ...] | None = None  # Samples, and Paths of files and folders that hold some.
    keep_float: tuple[str, ...] = ()

    target_triple: str | None = None
    target_cpu: str | None = None
    target_features: str | None = None
    threads: int = 1
    winograd: bool = True
    external_weights: bool = False
    selftest: bool = False
    keep_program: bool = False
    profile: bool = False

    name: str = "model"  # The stem of the files.
    entry_point: str | None = None
    dump_dir: Path | None = None
    cache_dir: Path | None = field(default_factory=_default_cache)

    def __post_init__(self) -> None:
        for name, (kind, description) in _KINDS.items():
            if not isinstance(getattr(self, name), kind):
                raise ConfigError(f"{name} must be {description}, not {getattr(self, name)!r}")
        if not 1 <= self.threads <= MAX_THREADS:
            raise ConfigError(f"threads must be from 1 to {MAX_THREADS}, not {self.threads}")
        if self.batch_sizes and min(self.batch_sizes) < 1:
            raise ConfigError(f"batch sizes must be 1 or more, not {min(self.batch_sizes)}")
        if not self.name or set(self.name) & {"/", os.sep, "\0"}:
            raise ConfigError(f"the name {self.name!r} cannot begin a file's name; choose one without a slash")
        if self.entry_point is not None and not c_names.is_identifier(self.entry_point):
            raise ConfigError(
                f"the entry point {self.entry_point!r} is not a C identifier; use ASCII letters, digits and '_', "
                "with no digit first"
            )
        if self.selftest and self.external_weights:
            raise ConfigError(
                "a self-test records the results of one set of weights, and external weights can be replaced; "
                "leave out --selftest or --external_weights"
            )
        self._check_quantizing()
        self._check_bounds()

    def _check_bounds(self) -> None:
        names = {size for shapes in self.shapes.values() for shape in shapes for size in shape if isinstance(size, str)}
        for name in sorted(names ^ self.bounds.keys()):
            raise ConfigError(
                f"the size {name!r} has no bound; give one with --bound {name}=N (bounds= in Python)"
                if name in names
                else f"there is a bound for {name!r}, but no shape has that name; write it in --shape (shapes=)"
            )
        for name, bound in self.bounds.items():
            if not 1 < bound < 1 << 31:
                raise ConfigError(f"the bound of {name!r} must be from 2 to {(1 << 31) - 1}, not {bound}")
        clashes = {"--stream": self.stream, "--selftest": self.selftest, "--batch_sizes": self.batch_sizes}
        for flag in (flag for flag, is_given in clashes.items() if is_given and names):
            raise ConfigError(f"{flag} cannot be used with a named size such as {min(names)!r}; leave one of them out")

    def _check_quantizing(self) -> None:
        for name, choices in (("weight_type", WEIGHT_TYPES), ("activation_type", ACTIVATION_TYPES)):
            if getattr(self, name) not in (None, *choices):
                raise ConfigError(f"{name} must be one of {', '.join(map(repr, choices))}, not {getattr(self, name)!r}")
        if self.activation_type and self.weight_type in ("bf16", "f16"):
            raise ConfigError(
                f"int8 activations cannot be multiplied with {self.weight_type} weights; "
                "use --weight_type int8, or leave out --activation_type"
            )
        if self.calibration is not None and not self.activation_type:
            raise ConfigError("calibration finds activations' ranges; add --activation_type int8, or leave it out")
        if self.keep_float and not (self.weight_type or self.activation_type):
            raise ConfigError("nothing is quantized, so --keep_float has no effect; add --weight_type, or leave it out")

    @staticmethod
    def create(
        graph: Any = None,
        config: Any = None,
        *,
        signature: str | Iterable[str] | None = None,
        tags: str | Iterable[str] | None = None,
        checkpoint: str | os.PathLike[str] | None = None,
        shapes: Mapping[str, Any] | None = None,
        bounds: Mapping[str, int] | None = None,
        batch_sizes: int | Iterable[int] | None = None,
        stream: Mapping[str, int] | None = None,
        calibration: Any = None,
        keep_float: str | Iterable[str] | None = None,
        threads: int = 1,
        target: str | None = None,
        name: str | None = None,
        dump_dir: str | os.PathLike[str] | None = None,
        **exact: Any,
    ) -> "Options":
        """`exact` holds other fields as they are; None and "" leave a field at its default."""
        graph, config = _as_path(graph), _as_path(config)
        if graph is None and not isinstance(config, Path):
            raise ConfigError("there is no model: give a graph, or the path of a Config that has its graph beside it")
        if graph is None:
            graph = files.find_graph(config)
        if shapes is not None and not isinstance(shapes, Mapping):
            raise ConfigError(f"shapes must map feed names to shapes, such as {{'x': [1, 20]}}, not {shapes!r}")
        if bounds is not None and not isinstance(bounds, Mapping):
            raise ConfigError(f"bounds must map names to numbers, such as {{'tokens': 256}}, not {bounds!r}")
        if stream is not None and not isinstance(stream, Mapping):
            raise ConfigError(f"stream must map feed names to axes, such as {{'audio': 1}}, not {stream!r}")
        if exact.get("external_weights") and exact.get("limits") is None:
            exact["limits"] = Limits(weight_bytes=EXTERNAL_WEIGHT_BYTES)
        return Options(
            graph,
            config,
            signatures=() if signature is None else _names(signature, "signature"),
            tags=None if tags is None else _names(tags.split(",") if isinstance(tags, str) else tags, "tags"),
            checkpoint=_as_path(checkpoint),
            shapes={key: _alternatives(key, value) for key, value in (shapes or {}).items()},
            bounds={name: _integer(bound, f"the bound of {name!r}") for name, bound in (bounds or {}).items()},
            batch_sizes=_batch_sizes(batch_sizes),
            stream={name: _integer(axis, f"the streamed axis of {name!r}") for name, axis in (stream or {}).items()},
            calibration=_samples(calibration),
            keep_float=() if keep_float is None else _names(keep_float, "keep_float"),
            threads=_integer(threads, "threads"),
            name=name or _default_name(graph, config),
            dump_dir=_as_path(dump_dir),
            **_target_field(target) | {key: value for key, value in exact.items() if value not in (None, "")},
        )

    @property
    def prefix(self) -> str:
        """What every symbol starts with."""
        return self.entry_point or c_names.identifier(self.name)

    @property
    def opening(self) -> Opening:
        selection = (self.config, self.signatures, self.tags, self.checkpoint, self.variables_to_feed)
        return Opening(self.graph, *selection, self.limits, self.allow_code)

    def input_files(self) -> list[Path]:
        samples = [file for path in self.calibration or () if isinstance(path, Path) for file in sample_files(path)]
        return [*files.input_files(self.graph, self.config, self.checkpoint), *samples]


def sample_files(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    return sorted(file for file in path.iterdir() if file.suffix.lower() in (".npy", ".npz") and file.name[0] != ".")


def _samples(value: Any) -> tuple[Any, ...] | None:
    if value is None or isinstance(value, str | os.PathLike):
        return None if value is None else (Path(value),)
    if isinstance(value, Mapping) or not isinstance(value, Iterable):
        raise ConfigError(f"calibration must be a list of samples, each a list of feeds, not {type(value).__name__}")
    return tuple(map(_as_path, value))


def _as_path(value: Any) -> Any:
    return Path(value) if isinstance(value, str | os.PathLike) else value


def _default_name(graph: Any, config: Any) -> str:
    """A Config called config.pbtxt does not name its outputs: many projects have a config.h of their own."""
    names = (files.model_name(path) for path in (config, graph) if isinstance(path, Path))
    return next((name for name in names if name not in ("", "config")), "model")


def _names(value: Any, what: str) -> tuple[str, ...]:
    names = list(value) if isinstance(value, Iterable) and not isinstance(value, str) else [value]
    if not all(isinstance(name, str) for name in names):
        raise ConfigError(f"{what} must be a string or a list of strings, not {value!r}")
    return tuple(dict.fromkeys(names))


def _integer(value: Any, what: str) -> int:
    try:
        return operator.index(value)
    except TypeError:
        raise ConfigError(f"{what} must be a whole number, not {value!r}") from None


def _batch_sizes(value: int | Iterable[int] | None) -> tuple[int, ...]:
    sizes = () if value is None else value if isinstance(value, Iterable) and not isinstance(value, str) else [value]
    return tuple(sorted({_integer(size, "a batch size") for size in sizes}))


def _alternatives(key: str, value: Any) -> tuple[GivenShape, ...]:
    """Read one shape, or a list of shapes."""
    if isinstance(value, str) or not isinstance(value, Iterable):
        raise ConfigError(f"the shape of {key!r} must be a list of sizes, such as [1, 20], not {value!r}")
    items = list(value)
    several = items and all(isinstance(item, Iterable) and not isinstance(item, str) for item in items)
    return tuple(_shape(key, sizes) for sizes in (items if several else [items]))


def _shape(key: str, sizes: Iterable[Any]) -> GivenShape:
    def read(size: Any) -> int | str:
        is_name = isinstance(size, str) and c_names.is_identifier(size)
        return size if is_name else -1 if size is None else _integer(size, f"a size in the shape of {key!r}")

    shape = tuple(map(read, sizes))
    if any(isinstance(size, int) and size < (-1 if axis == 0 else 0) for axis, size in enumerate(shape)):
        raise ConfigError(
            f"the shape {list(shape)} of {key!r} has an open or negative size; only the first may be open (-1). "
            "For another axis, give one shape for each size that you need, or a name and its --bound"
        )
    return shape


def _target_field(target: str | None) -> dict[str, Any]:
    """A triple starts with an architecture and a dash, or is a bare "wasm32"; anything else names CPUs."""
    if target is None:
        return {}
    if not isinstance(target, str):
        raise ConfigError(f"target must be a CPU's name or a triple, such as 'x86-64-v3', not {target!r}")
    import llvmlite.binding as llvm

    is_triple = target == "wasm32" or ("-" in target and llvm.get_triple_parts(target).Arch != "unknown")
    return {"target_triple" if is_triple else "target_cpu": target}
