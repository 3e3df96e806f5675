"""Which files make up a model. Imports no TensorFlow, so that a cached compile stays fast."""

import glob
import os
from pathlib import Path

from tfcompile_py.errors import ConfigError, GraphError
from tfcompile_py.frontends.proto_files import TEXT_SUFFIXES

_PROTO_SUFFIXES = (*TEXT_SUFFIXES, ".pb")
_SAVED_MODEL_NAMES = ("saved_model.pb", "saved_model.pbtxt")


def model_name(path: str | os.PathLike[str]) -> str:
    """Give a file's name without its extensions: "gather" for gather.pb or gather.config.pbtxt."""
    path = Path(os.path.abspath(path))
    if path.name in _SAVED_MODEL_NAMES:
        return path.parent.name
    if path.is_dir():
        return path.name
    suffix = next((suffix for suffix in _PROTO_SUFFIXES if path.name.lower().endswith(suffix)), path.suffix)
    stem = path.name[: len(path.name) - len(suffix)]
    return stem.removesuffix(".config").removesuffix(".graph") or stem


def find_graph(config_path: str | os.PathLike[str]) -> Path:
    """Find the graph that lies beside a Config."""
    config_path = Path(config_path)
    if not config_path.is_file():
        found = "is a folder. Is it the model? Name that with --graph" if config_path.is_dir() else "does not exist"
        raise ConfigError(f"the Config {config_path} {found}")
    name = model_name(config_path)
    stems = ["graph"] if name == "config" else [name, f"{name}.graph"]
    names = [stem + suffix for stem in stems for suffix in (".pb", *TEXT_SUFFIXES)]
    names += [f"{name}.meta", f"{name}.keras", f"{name}.h5", f"{name}.tflite", f"{name}/saved_model.pb"]
    names += ["saved_model.pb"] if name == "config" else []
    tried = [candidate for candidate in names if candidate != config_path.name]
    for candidate in tried:
        if (config_path.parent / candidate).is_file():
            return config_path.parent / candidate
    raise ConfigError(f"found no graph beside {config_path}; tried {', '.join(tried)}. Name it with --graph.")


def saved_model_file(path: Path) -> Path | None:
    """Give the proto of the SavedModel that `path` names, or None if it names some other file."""
    if not path.is_dir():
        return path if path.name in _SAVED_MODEL_NAMES else None
    for name in _SAVED_MODEL_NAMES:
        if (path / name).is_file():
            return path / name
    nested = sorted(path.glob("*/saved_model.pb"))
    hint = f" Did you mean {nested[-1].parent}?" if nested else ""
    if any(path.glob("*.manifest.json")):
        hint = " It holds compiled code, which 'run', 'bench' and load() take; name the model itself."
    raise GraphError(f"{path} is a folder without a saved_model.pb, so it is not a SavedModel.{hint}")


def checkpoint_prefix(path: str | os.PathLike[str]) -> Path:
    """Give the prefix of a checkpoint's files, from the prefix itself, one of the files or their folder."""
    path = Path(path)
    if path.is_dir():
        indexes = sorted(path.glob("*.index"))
        if len(indexes) != 1:
            found = ", ".join(str(index.with_suffix("")) for index in indexes) or "none"
            raise GraphError(f"{path} must hold exactly one checkpoint, but holds: {found}. Name one by its prefix.")
        path = indexes[0]
    return path.with_suffix("") if path.suffix == ".index" or path.suffix.startswith(".data-") else path


def checkpoint_files(prefix: Path) -> list[Path]:
    """List the index and the data shards that exist; a checkpoint of the first format is one file."""
    shards = sorted(prefix.parent.glob(glob.escape(prefix.name) + ".data-*"))
    return [path for path in (prefix, prefix.with_name(prefix.name + ".index"), *shards) if path.is_file()]


def saved_model_checkpoint(proto_path: Path) -> Path:
    return proto_path.parent / "variables" / "variables"


def input_files(source: object, config: object = None, checkpoint: str | os.PathLike[str] | None = None) -> list[Path]:
    """List every file that compiling reads. A source or a Config that is not a path adds none."""
    files = []
    if isinstance(source, str | os.PathLike):
        proto_path = saved_model_file(Path(source))
        files.append(proto_path or Path(source))
        if proto_path and checkpoint is None:
            files += checkpoint_files(saved_model_checkpoint(proto_path))
        if proto_path:  # Which of them fill a table is known only once the model is loaded.
            files += sorted(path for path in (proto_path.parent / "assets").rglob("*") if path.is_file())
    if isinstance(config, str | os.PathLike):
        files.append(Path(config))
    if checkpoint is not None:
        files += checkpoint_files(checkpoint_prefix(checkpoint))
    return files
