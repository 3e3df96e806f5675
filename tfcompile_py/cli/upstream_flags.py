"""The flags of TensorFlow's own tfcompile that only an existing build would pass."""

import functools
import os
import warnings
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import click

from tfcompile_py import integration
from tfcompile_py.artifacts.artifact import Artifact
from tfcompile_py.errors import ConfigError

_OUTPUTS = {
    "out_header": "The header's path.",
    "out_function_object": "The object's path.",
    "out_metadata_object": "Write an empty object here; nothing needs it.",
    "out_constant_buffers_object": "Write an empty object here; the weights are in the main one.",
}
_IGNORED_TEXTS = ("debug_info", "debug_info_path_begin_marker", "sanitize_abilists_dataflow")
_IGNORED_SWITCHES = ("gen_program_shape", "use_xla_nanort_runtime")
_REFUSED_SWITCHES = {
    "experimental_quantize": "nothing here quantizes; quantize the graph first, or leave the flag out",
    "sanitize_dataflow": "the object cannot be instrumented, so labels would silently be lost; leave the flag out",
}
_XLA_FLAGS = "tfcompile_py.xla_flags"


@dataclass(frozen=True)
class UpstreamFlags:
    header: Path | None = None
    object: Path | None = None
    empty_objects: tuple[Path, ...] = ()
    session_module: Path | None = None
    gen_name_to_index: bool = False
    dump_fetch_nodes: bool = False

    def placeholders(self, artifact: Artifact) -> dict[Path, bytes]:
        """The files that a build expects although we have nothing to put in them."""
        files = {self.session_module: b""} if self.session_module else {}  # No bytes are a valid, empty proto.
        if self.empty_objects:
            files |= dict.fromkeys(self.empty_objects, _empty_object(artifact))
        return files


def _empty_object(artifact: Artifact) -> bytes:
    import llvmlite.binding as llvm

    from tfcompile_py.target.llvm_jobs import create_machine

    machine = create_machine(*artifact.targets[0])
    module = llvm.parse_assembly('source_filename = "empty"')
    module.triple, module.data_layout = machine.triple, str(machine.target_data)
    return machine.emit_object(module)


class UpstreamCommand(click.Command):
    """Sets XLA's debug flags aside: there are hundreds, and none applies here."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        kept, dropped, may_be_value = [], [], False
        has_graph = any(argument.partition("=")[0] == "--graph" for argument in args)
        for argument in args:
            if argument.startswith("--xla_"):
                dropped.append(argument.partition("=")[0].removeprefix("--"))
            elif not may_be_value or argument.startswith("-") or (not has_graph and os.path.exists(argument)):
                kept.append(argument)  # A path after a boolean flag is the model.
            may_be_value = argument.startswith("--xla_") and "=" not in argument
        ctx.meta[_XLA_FLAGS] = dropped
        return super().parse_args(ctx, kept)


def print_fetch_nodes(config: Any) -> None:
    from tfcompile_py.frontends.config import read_config

    if config is None:
        raise click.UsageError("--dump_fetch_nodes needs --config")
    click.echo(",".join(read_config(config).fetch_nodes), nl=False)


def upstream_flags(command: Callable[..., Any]) -> Callable[..., Any]:
    """Add the flags. The command receives them as `upstream`."""

    @functools.wraps(command)
    def with_upstream(**flags: Any) -> Any:
        _judge_foreign_flags(flags)
        return command(upstream=_take_upstream_flags(flags), **flags)

    options = [
        _folder("cmake_dir", integration.CMAKE_DIR, "Print the folder of the CMake package, and exit."),
        _folder("bazel_dir", integration.BAZEL_DIR, "Print the folder of the Bazel repository, and exit."),
        _folder("aot_path", integration.AOT_PATH, "Print the TENSORFLOW_AOT_PATH for LLVM's build, and exit."),
        *(click.option(f"--{name}", metavar="FILE", help=text) for name, text in _OUTPUTS.items()),
        _switch("gen_name_to_index", help="Make the C++ class's HasNameIndices() true."),
        _switch("dump_fetch_nodes", help="Print the Config's fetch nodes, and exit."),
        click.option("--mlir_components", type=click.Choice(["", "None", "Bridge"]), hidden=True),
        *(click.option(f"--{name}", hidden=True) for name in ("out_object", "out_session_module", *_IGNORED_TEXTS)),
        *(_switch(name, hidden=True) for name in (*_IGNORED_SWITCHES, *_REFUSED_SWITCHES)),
    ]
    return functools.reduce(lambda decorated, option: option(decorated), reversed(options), with_upstream)


def _switch(name: str, **settings: Any) -> Callable[..., Any]:
    """A flag that stands alone or takes true or false."""
    return click.option(f"--{name}", type=bool, is_flag=False, flag_value=True, metavar="[=BOOL]", **settings)


def _folder(name: str, folder: Path, text: str) -> Callable[..., Any]:
    def show(context: click.Context, _: click.Parameter, wanted: bool) -> None:
        if wanted:
            click.echo(folder)
            context.exit()

    return click.option(f"--{name}", is_flag=True, is_eager=True, expose_value=False, callback=show, help=text)


def _judge_foreign_flags(flags: dict[str, Any]) -> None:
    """Take out the flags that mean nothing here: refuse those that would change results, and warn of the others."""
    for name, reason in _REFUSED_SWITCHES.items():
        if flags.pop(name):
            raise ConfigError(f"--{name} is not supported: {reason}")
    ignored = [name for name in (*_IGNORED_TEXTS, *_IGNORED_SWITCHES) if flags.pop(name)]
    ignored += ["mlir_components"] if flags.pop("mlir_components") == "Bridge" else []
    ignored += ["out_session_module (the file is left empty)"] if flags["out_session_module"] else []
    ignored += click.get_current_context().meta.get(_XLA_FLAGS, [])
    if ignored:
        names = ", ".join(f"--{name}" for name in dict.fromkeys(ignored))
        warnings.warn(f"ignoring what has no meaning in tfcompile-py: {names}", stacklevel=1)


def _take_upstream_flags(flags: dict[str, Any]) -> UpstreamFlags:
    names = (*_OUTPUTS, "out_object", "out_session_module")
    header, function, metadata, constants, old_function, session = (flags.pop(name) for name in names)
    function = function or old_function
    if any((header, function, metadata, constants)) and not flags.get("out_dir"):
        # A build that names only some of upstream's files expects the others under upstream's names.
        metadata = metadata or (None if header and function else "out_helper.o")
        header, function = header or "out.h", function or "out_model.o"
    _refuse_repeats(filter(None, (header, function, metadata, constants, session)))
    return UpstreamFlags(
        Path(header) if header else None,
        Path(function) if function else None,
        tuple(Path(path) for path in (metadata, constants) if path),
        Path(session) if session else None,
        bool(flags.pop("gen_name_to_index")),
        bool(flags.pop("dump_fetch_nodes")),
    )


def _refuse_repeats(names: Iterable[str]) -> None:
    paths = [path for path in map(Path, names) if not path.is_char_device()]
    for path in paths:
        if paths.count(path) > 1:
            raise click.UsageError(f"two outputs are both {path}; give each --out_ flag a file of its own")
