"""A compiled model in memory, and its form as files."""

import io
import os
import zipfile
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from tfcompile_py.abi import Layout
from tfcompile_py.artifacts import manifest, weight_file
from tfcompile_py.artifacts.writing import Data
from tfcompile_py.errors import ArtifactError
from tfcompile_py.ir.program import Program

MANIFEST_SUFFIX = ".manifest.json"
_SUFFIXES = {"object": ".o", "program": ".program.zip"}


class Cpu(NamedTuple):
    """What is kept of a Target: enough to say where the code runs."""

    triple: str
    cpu: str
    features: str


@dataclass(frozen=True)
class Artifact:
    name: str
    source: str  # The model's file name, without its folder.
    layout: Layout
    targets: tuple[Cpu, ...] = ()
    code: bytes | None = field(default=None, repr=False)  # The object; None if the model is only interpreted.
    # For each routine: its program, or one for each of some batch sizes. Empty unless they were kept.
    programs: tuple[tuple[Program, ...], ...] = field(default=(), repr=False)
    work: tuple[int | None, ...] = ()  # For each routine: roughly the operations in one row; None if it loops.
    steps: tuple[Any, ...] = ()  # codegen's ProfiledSteps, which are not saved.
    weights: np.ndarray | None = field(default=None, repr=False)  # Their file, if they are outside the object.

    def files(self) -> dict[str, Data]:
        """The manifest comes last, so that it can be written last."""
        parts = {"object": self.code, "program": _pack(self.programs) if self.programs else None}
        present = {part: data for part, data in parts.items() if data is not None}
        content = {
            "source": self.source,
            "targets": [target._asdict() for target in self.targets],
            "layout": manifest.encode_layout(self.layout),
            "work": self.work,
            "files": {part: manifest.digest(data) for part, data in present.items()},
        }
        files: dict[str, Data] = {self.name + _SUFFIXES[part]: data for part, data in present.items()}
        if self.weights is not None:
            files[self.name + weight_file.SUFFIX] = self.weights.data
            content["weights"] = {"crc32": weight_file.checksum(self.weights)}
        return files | {self.name + MANIFEST_SUFFIX: manifest.seal(content)}

    @staticmethod
    def from_files(files: Mapping[str, bytes]) -> "Artifact":
        names = [name for name in files if name.endswith(MANIFEST_SUFFIX)]
        if len(names) != 1:
            raise ArtifactError(f"an artifact has one manifest, not {len(names)}")
        name = names[0].removesuffix(MANIFEST_SUFFIX)
        return _read(name, files.__getitem__, name + weight_file.SUFFIX, lambda file: weight_file.aligned(files[file]))

    @staticmethod
    def from_path(path: Path, weights: Path | None = None) -> "Artifact":
        """Read the artifact that `path` points at: its folder, any of its files, or their common stem."""
        found = _find_manifests(path)
        if not found:
            reason = f"it has no *{MANIFEST_SUFFIX}" if os.path.exists(path) else "it does not exist"
            raise ArtifactError(
                f"{path} is not a saved artifact: {reason}. Give the folder that save() or --out_dir wrote"
            )
        if len(found) > 1:
            stems = ", ".join(str(each).removesuffix(MANIFEST_SUFFIX) for each in found)
            raise ArtifactError(f"{path} holds several artifacts; give one of {stems}")
        name, beside = found[0].name.removesuffix(MANIFEST_SUFFIX), found[0].with_name
        artifact = _read(
            name,
            lambda file: beside(file).read_bytes(),
            str(weights or beside(name + weight_file.SUFFIX)),
            lambda file: weight_file.read(Path(file)),
        )
        if weights and artifact.weights is None:
            raise ArtifactError(f"{path} has its own weights inside; to replace them, compile with --external_weights")
        return artifact


def is_artifact(path: Path) -> bool:
    return bool(_find_manifests(path))


def _find_manifests(path: Path) -> list[Path]:
    if os.path.isdir(path):
        return sorted(path.glob(f"*{MANIFEST_SUFFIX}"))
    suffixes = (MANIFEST_SUFFIX, ".h", weight_file.SUFFIX, *_SUFFIXES.values())
    stem = next((str(path).removesuffix(suffix) for suffix in suffixes if path.name.endswith(suffix)), None)
    # A model that lies beside its own artifact is still a model.
    stems = [stem] if os.path.exists(path) else [str(path), stem]
    return [Path(each + MANIFEST_SUFFIX) for each in stems if each and os.path.isfile(each + MANIFEST_SUFFIX)][:1]


def _read(
    name: str, read_file: Callable[[str], bytes], weights_file: str, read_weights: Callable[[str], np.ndarray]
) -> Artifact:
    def read(file: str, reader: Callable[[str], Any] = read_file) -> Any:
        try:
            return reader(file)
        except (KeyError, OSError) as error:
            reason = getattr(error, "strerror", "it is missing")
            raise ArtifactError(f"{file} cannot be read: {reason}. Keep all of an artifact's files together") from error

    content = manifest.unseal(read(name + MANIFEST_SUFFIX), name + MANIFEST_SUFFIX)
    parts = {}
    for part, expected in content["files"].items():
        file = name + _SUFFIXES[part]
        parts[part] = read(file)
        if manifest.digest(parts[part]) != expected:
            short = len(parts[part]) < expected["bytes"]
            raise ArtifactError(
                f"{file} does not match its manifest: it is {'truncated' if short else 'damaged'} or from another "
                f"build ({len(parts[part])} bytes, expected {expected['bytes']}); copy or compile it again"
            )
    layout, weights = manifest.decode_layout(content["layout"]), None
    if layout.weights_fingerprint:
        weights = read(weights_file, read_weights)
        weight_file.check(weights, layout.weights_fingerprint, weights_file)
        if weight_file.checksum(weights) != content["weights"]["crc32"]:
            parts.pop("program", None)  # It holds the weights that were replaced.
    return Artifact(
        name,
        content["source"],
        layout,
        tuple(Cpu(**target) for target in content["targets"]),
        parts.get("object"),
        _unpack(parts["program"], name + _SUFFIXES["program"]) if "program" in parts else (),
        tuple(content["work"]),
        weights=weights,
    )


def _pack(programs: tuple[tuple[Program, ...], ...]) -> bytes:
    """Only a routine's smallest batch size is stored: it can cover any batch, and each holds all the weights."""
    from tfcompile_py.ir import storage

    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for index, by_size in enumerate(programs):
            archive.writestr(zipfile.ZipInfo(f"routine{index}"), storage.to_bytes(by_size[0]))
    return buffer.getvalue()


def _unpack(data: bytes, file: str) -> tuple[tuple[Program, ...], ...]:
    from tfcompile_py.ir import storage

    try:
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            routines = [archive.read(name) for name in archive.namelist()]
    except Exception as error:  # zipfile and each decompressor report damage through unrelated classes.
        raise ArtifactError(f"{file} is damaged ({error}); copy or compile it again") from None
    return tuple((storage.from_bytes(routine),) for routine in routines)
