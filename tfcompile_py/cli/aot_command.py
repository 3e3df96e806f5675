"""Stand in for `saved_model_cli aot_compile_cpu`, with its flags, file names and port names."""

import dataclasses
import os
import shlex
from pathlib import Path
from typing import TypeVar

import click

from tfcompile_py import pipeline
from tfcompile_py.artifacts.artifact import Artifact
from tfcompile_py.artifacts.cpp_class import split_class_name
from tfcompile_py.artifacts.outputs import Outputs
from tfcompile_py.artifacts.writing import Data, write_files
from tfcompile_py.cli.upstream_flags import UpstreamFlags
from tfcompile_py.errors import ConfigError
from tfcompile_py.ir.signature import Port, Signature, Variable
from tfcompile_py.options import Options

DEFAULT_TRIPLE = "x86_64-pc-linux"
MULTITHREADING_THREADS = 8  # Fixed, so that the object does not depend on the machine that builds it.

_Tensor = TypeVar("_Tensor", Port, Variable)

_HELP = """
\b
Example:
  tfcompile-py aot_compile_cpu --dir saved_model/ --tag_set serve --output_prefix out/policy --cpp_class app::Policy

Stand in for saved_model_cli aot_compile_cpu. For the prefix P, only P.h and P.o matter; P_metadata.o, P_constants.o
and P_makefile.inc are written for builds that expect them.
"""


@click.command(help=_HELP)
@click.option("--dir", "directory", metavar="DIR", required=True, help="The SavedModel.")
@click.option("--tag_set", metavar="A,B", required=True, help="The tags of its graph, such as serve.")
@click.option("--output_prefix", metavar="P", required=True, help="What the files' paths start with.")
@click.option("--cpp_class", metavar="ns::Name", required=True, help="The class to generate.")
@click.option("--signature_def_key", metavar="KEY", default="serving_default", show_default=True)
@click.option("--target_triple", metavar="TRIPLE", default=DEFAULT_TRIPLE, show_default=True)
@click.option("--target_cpu", metavar="CPU,...", help="Default: the triple's baseline.")
@click.option("--checkpoint_path", metavar="PREFIX", help="Default: DIR/variables/variables.")
@click.option("--variables_to_feed", metavar="A,B|all", default="", help="Variables that stay arguments.")
@click.option("--multithreading", metavar="BOOL", default="false", help="Use the pool given to set_thread_pool.")
def command(
    directory: str,
    tag_set: str,
    output_prefix: str,
    cpp_class: str,
    signature_def_key: str,
    target_triple: str,
    target_cpu: str | None,
    checkpoint_path: str | None,
    variables_to_feed: str,
    multithreading: str,
) -> None:
    options = Options.create(
        directory,
        signature=signature_def_key,
        tags=_split(tag_set),
        checkpoint=checkpoint_path or None,
        threads=1 if multithreading.lower() in ("f", "false", "0") else MULTITHREADING_THREADS,
        variables_to_feed="all" if variables_to_feed.lower() == "all" else _split(variables_to_feed),
        target_triple=target_triple,
        target_cpu=target_cpu,
        # The classes of one program differ, so symbols that are named after them do too.
        entry_point="_".join(["tfcompile", *split_class_name(cpp_class)]),
    )
    artifact = _with_upstream_names(pipeline.build(options))
    header, function, metadata, constants, makefile = (
        Path(output_prefix + suffix) for suffix in (".h", ".o", "_metadata.o", "_constants.o", "_makefile.inc")
    )
    files: dict[Path, Data] = {**UpstreamFlags(empty_objects=(metadata, constants)).placeholders(artifact)}
    files[makefile] = _makefile_variables(header.parent)
    files |= Outputs(header=header, object=function, cpp_class=cpp_class, name_tables=True).render(artifact)
    write_files(files, options.input_files())


def _split(names: str) -> tuple[str, ...]:
    return tuple(filter(None, map(str.strip, names.split(","))))


def _with_upstream_names(artifact: Artifact) -> Artifact:
    def rename(role: str, tensors: tuple[_Tensor, ...]) -> tuple[_Tensor, ...]:
        names: dict[str, str] = {}
        for tensor in tensors:
            name = _upstream_name(role, tensor.name)
            if names.setdefault(name, tensor.name) != tensor.name:
                raise ConfigError(f"{names[name]!r} and {tensor.name!r} would both be called {name}; rename one")
        return tuple(dataclasses.replace(tensor, name=name) for tensor, name in zip(tensors, names, strict=True))

    def rename_all(old: Signature) -> Signature:
        return Signature(rename("feed", old.feeds), rename("fetch", old.fetches), rename("param", old.variables))

    layout = artifact.layout
    routines = tuple(dataclasses.replace(each, signature=rename_all(each.signature)) for each in layout.routines)
    offsets = {_upstream_name("param", name): offset for name, offset in layout.variable_offsets.items()}
    layout = dataclasses.replace(layout, routines=routines, variable_offsets=offsets)
    return dataclasses.replace(artifact, layout=layout)


def _upstream_name(role: str, name: str) -> str:
    return f"{role}_{name.replace('/', '_')}"


def _makefile_variables(folder: Path) -> bytes:
    """The folder is spelt for the shell, then for Make. Make cannot pass on a newline, so such a folder is left out."""
    spelt = shlex.quote(str(folder)).replace("$", "$$").replace("#", r"\#")
    include, library = ("", "") if "\n" in spelt else (f"-I{spelt}", f"-L{spelt}")
    return os.fsencode(f"INC = {include}\nLIB = {library}\nCXXFLAGS =\n")
