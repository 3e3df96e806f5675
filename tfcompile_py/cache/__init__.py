"""Answer a repeated compile from disk, without importing TensorFlow or JAX.

An entry is one zip file, named by a hash of all that decides its content. It appears by a rename, so processes share
the folder without locks. The cache is only an aid: when an entry cannot be read or written, the model is compiled.
"""

import dataclasses
import hashlib
import json
import os
import re
import sys
import tempfile
import warnings
import zipfile
from collections.abc import Callable
from contextlib import suppress
from importlib import metadata
from pathlib import Path

from tfcompile_py.artifacts.artifact import Artifact
from tfcompile_py.errors import ConfigError
from tfcompile_py.frontends.files import model_name
from tfcompile_py.options import Options
from tfcompile_py.target import depends_on_host, host_target

SIZE_VARIABLE = "TFCOMPILE_PY_CACHE_MB"
DEFAULT_MEGABYTES = 2048

_PACKAGE = Path(__file__).parents[1]
_LIBRARIES = ("tensorflow", "tensorflow-cpu", "keras", "jax", "jaxlib", "llvmlite", "numpy", "scipy", "ml_dtypes")
_OUR_FILES = re.compile(r"[0-9a-f]{64}\.(zip|\w+\.partial)")
_NOTES = "notes.json"


def cached_build(options: Options, build: Callable[[], Artifact]) -> Artifact:
    """Return what `build` gives for these options, and give its warnings, calling it only if need be."""
    if options.cache_dir is None or (key := _key(options)) is None:
        return build()
    capacity = _capacity()
    entry = options.cache_dir / f"{key}.zip"
    if found := _read(entry):
        artifact, messages = found
        for message in messages:
            warnings.warn(message, stacklevel=2)
        return dataclasses.replace(artifact, name=options.name)

    artifact, messages = _build_and_listen(build)
    nbytes = len(artifact.code or b"") + (0 if artifact.weights is None else artifact.weights.size)
    if nbytes < capacity and _key(options) == key:  # An input may have changed meanwhile.
        with suppress(OSError):
            _write(entry, artifact, messages)
            _evict(options.cache_dir, capacity)
    return artifact


def _capacity() -> int:
    text = os.environ.get(SIZE_VARIABLE, "").strip() or str(DEFAULT_MEGABYTES)
    if not text.isdecimal():
        raise ConfigError(f"{SIZE_VARIABLE} must be a whole number of megabytes, not {text!r}")
    return int(text) << 20


def _key(options: Options) -> str | None:
    """None if the compile cannot be cached: its model is in memory or in a pipe, or it has other results."""
    in_files = isinstance(options.graph, Path) and isinstance(options.config, Path | None)
    if not in_files or options.dump_dir or options.profile:
        return None
    try:
        inputs = options.input_files()
        if not all(path.is_file() for path in inputs):
            return None
        contents = [(path.name, _digest(path)) for path in inputs]
    except OSError:
        return None
    # Paths count by their names and contents, so that another checkout finds the same entry.
    settings = {name: value.name if isinstance(value, Path) else value for name, value in vars(options).items()}
    del settings["cache_dir"]
    host = host_target() if depends_on_host(options.target_triple, options.target_cpu) else None
    machine = host and (host.triple, host.cpu, host.features, host.l1_bytes, host.l2_bytes)
    facts = (settings, model_name(options.graph), contents, machine, _compiler())
    return hashlib.sha256(ascii(facts).encode()).hexdigest()


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _compiler() -> list[str]:
    """Our source, since a version number misses edits to a checkout, and the versions of what it builds on."""
    facts = [sys.version, *(_digest(path) for path in sorted(_PACKAGE.rglob("*.py")))]
    for library in _LIBRARIES:
        with suppress(metadata.PackageNotFoundError):
            facts.append(f"{library} {metadata.version(library)}")
    return facts


def _build_and_listen(build: Callable[[], Artifact]) -> tuple[Artifact, list[str]]:
    heard: list[warnings.WarningMessage] = []
    try:
        with warnings.catch_warnings(record=True) as heard:
            warnings.simplefilter("always", UserWarning)
            artifact = build()
    finally:
        for warning in heard:
            warnings.warn_explicit(warning.message, warning.category, warning.filename, warning.lineno)
    return artifact, [str(warning.message) for warning in heard if issubclass(warning.category, UserWarning)]


def _read(entry: Path) -> tuple[Artifact, list[str]] | None:
    try:
        with zipfile.ZipFile(entry) as archive:
            files = {name: archive.read(name) for name in archive.namelist()}
        notes = json.loads(files[_NOTES])
        artifact = Artifact.from_files(files)
    except Exception:  # zipfile reports damage through many unrelated classes.
        return None
    with suppress(OSError):
        os.utime(entry)  # Eviction goes by the last use.
    return (artifact, notes["warnings"]) if notes["key"] == entry.stem else None


def _write(entry: Path, artifact: Artifact, messages: list[str]) -> None:
    entry.parent.mkdir(parents=True, exist_ok=True)
    descriptor, partial = tempfile.mkstemp(".partial", f"{entry.stem}.", entry.parent)
    try:
        with open(descriptor, "wb") as file, zipfile.ZipFile(file, "w") as archive:
            archive.writestr(_NOTES, json.dumps({"key": entry.stem, "warnings": messages}))
            for name, data in dataclasses.replace(artifact, name="model").files().items():
                archive.writestr(name, data)
        os.replace(partial, entry)
    finally:
        Path(partial).unlink(missing_ok=True)


def _evict(directory: Path, capacity: int) -> None:
    """Keep the most recently used entries that fit. Other people's files are left alone."""
    entries = []
    for path in directory.iterdir():
        if _OUR_FILES.fullmatch(path.name):
            with suppress(FileNotFoundError):
                status = path.stat()
                entries.append((status.st_mtime_ns, status.st_size, path))
    for _, size, path in sorted(entries, reverse=True):
        capacity -= size
        if capacity < 0:
            path.unlink(missing_ok=True)
