"""Compile models into a wheel that needs only numpy to run.

setup(ext_modules=[ModelExtension("app.scorer", "scorer.keras")], cmdclass={"build_ext": BuildExt})
"""

import json
import os
import platform
from pathlib import Path
from typing import Any

from setuptools import Extension
from setuptools.command.build_ext import build_ext
from setuptools.errors import CompileError

from tfcompile_py import pipeline
from tfcompile_py.artifacts import manifest
from tfcompile_py.artifacts.artifact import Artifact
from tfcompile_py.artifacts.library import link_shared
from tfcompile_py.artifacts.writing import write_files
from tfcompile_py.errors import ConfigError, Error, UnsupportedError
from tfcompile_py.ir.signature import Port, Variable
from tfcompile_py.options import Options
from tfcompile_py.target import host_target

__all__ = ["BuildExt", "ModelExtension"]

_WRAPPER = Path(__file__).with_name("wheel_model.py")
_X86_LEVELS = "x86-64,x86-64-v3,x86-64-v4"


class ModelExtension(Extension):
    """A model that becomes the module `name`. The other arguments are those of `tfcompile_py.compile`."""

    def __init__(
        self,
        name: str,
        graph: str | os.PathLike[str] | None = None,
        config: str | os.PathLike[str] | None = None,
        **options: Any,
    ) -> None:
        if options.get("threads", 1) != 1:
            raise ConfigError(f"{name}: a model in a wheel has no thread pool; call it from several threads instead")
        if options.get("external_weights"):
            raise ConfigError(f"{name}: a model in a wheel holds its own weights; leave out external_weights")
        package, _, self.module = name.rpartition(".")
        if not any(option.startswith("target") for option in options):
            options["target"] = _portable_target()
        self.options = Options.create(graph, config, **{"name": self.module, **options})
        # The library is loaded by ctypes, so it needs a name that `import` will not prefer to the wrapper's.
        library = ".".join(filter(None, (package, f"_{self.module}_model")))
        super().__init__(library, [path.as_posix() for path in self.options.input_files()])

    def companions(self, library: str) -> tuple[Path, Path]:
        """The wrapper and its description of the model, which lie beside the library."""
        return Path(library).with_name(f"{self.module}.py"), Path(library).with_name(f"{self.module}.model.json")


class BuildExt(build_ext):
    """Builds `ModelExtension`s, and other extensions as usual."""

    def build_extension(self, ext: Extension) -> None:
        if not isinstance(ext, ModelExtension):
            return super().build_extension(ext)
        library = self.get_ext_fullpath(ext.name)
        wrapper, description = ext.companions(library)
        try:
            artifact = pipeline.build(ext.options)
            files = {
                Path(library): link_shared(artifact),
                wrapper: _WRAPPER.read_bytes(),
                description: _describe(artifact, Path(library).name),
            }
            write_files({path: data for path, data in files.items() if not path.exists() or path.read_bytes() != data})
        except Error as error:
            raise CompileError(f"model {ext.module}: {error}") from error

    def copy_extensions_to_source(self) -> None:
        """For editable installs and `build_ext --inplace`."""
        super().copy_extensions_to_source()
        for ext in self.extensions:
            if isinstance(ext, ModelExtension):
                built = ext.companions(os.path.join(self.build_lib, self.get_ext_filename(ext.name)))
                for source, destination in zip(built, ext.companions(self.get_ext_fullpath(ext.name)), strict=True):
                    self.copy_file(str(source), str(destination))


def _portable_target() -> str:
    """A wheel runs on other machines than the one that builds it."""
    return _X86_LEVELS if platform.machine().lower() in ("x86_64", "amd64") else host_target().triple


def _describe(artifact: Artifact, library: str) -> bytes:
    for routine in artifact.layout.routines:
        signature = routine.signature
        tensors: list[Port | Variable] = [*signature.feeds, *signature.fetches, *signature.variables]
        for tensor in tensors:
            if tensor.dtype.type.__module__ != "numpy":
                raise UnsupportedError(
                    f"{tensor.name!r} is {tensor.dtype}, which numpy alone lacks; cast it in the model"
                )
    return json.dumps({"library": library, **manifest.encode_layout(artifact.layout)}, indent=1).encode()
