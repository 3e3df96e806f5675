"""Decide which files a compile leaves, and where."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from tfcompile_py.artifacts import browser, cpp_class, header, library, weight_file
from tfcompile_py.artifacts.artifact import Artifact
from tfcompile_py.artifacts.writing import Data
from tfcompile_py.errors import ArtifactError

POOL_HEADER = "tfcompile_pool.h"


@dataclass(frozen=True)
class Outputs:
    directory: Path | None = None  # Receives the whole artifact, under its own name.
    header: Path | None = None  # Further places, for builds that name each file.
    object: Path | None = None
    shared: bool = False
    cpp_class: str | None = None
    name_tables: bool = False

    def __post_init__(self) -> None:
        if self.cpp_class is not None:
            cpp_class.split_class_name(self.cpp_class)

    def products(self, artifact: Artifact) -> Sequence[Path]:
        """The object and the header, which a build system asks for."""
        folder = self.directory or Path()
        return self.object or folder / f"{artifact.name}.o", self.header or folder / f"{artifact.name}.h"

    def render(self, artifact: Artifact) -> dict[Path, Data]:
        saved = (
            {} if self.directory is None else {self.directory / name: data for name, data in artifact.files().items()}
        )
        if artifact.code is None:
            if self.shared or self.cpp_class:
                raise ArtifactError("a shared library or a C++ class needs native code; compile with backend='native'")
            return saved
        object_path, header_path = self.products(artifact)
        if object_path == header_path:
            raise ArtifactError(f"the header and the object cannot both be written to {header_path}")
        extra = cpp_class.render_class(artifact, self.cpp_class, self.name_tables) if self.cpp_class else ""
        files: dict[Path, Data] = {
            object_path: artifact.code,
            header_path: header.render_header(artifact, extra).encode(),
        }
        if artifact.weights is not None and self.directory is None:
            files[header_path.with_suffix(weight_file.SUFFIX)] = artifact.weights.data
        if artifact.layout.threads > 1:
            files[header_path.with_name(POOL_HEADER)] = header.template("pool.h.j2").render().encode()
        if self.shared and browser.is_for_browsers(artifact):
            files |= {object_path.with_name(name): data for name, data in browser.render(artifact).items()}
        elif self.shared:
            files[object_path.with_name(library.library_name(artifact))] = library.link_shared(artifact)
        return files | saved
