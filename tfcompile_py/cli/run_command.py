"""The `run` command: call a model or a saved artifact once."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import click
import numpy as np

from tfcompile_py import api, pipeline
from tfcompile_py.artifacts.artifact import is_artifact
from tfcompile_py.artifacts.wording import describe_shape
from tfcompile_py.artifacts.writing import write_files
from tfcompile_py.cli.flags import PATH, code_flags, model_flags
from tfcompile_py.errors import ConfigError, InputError
from tfcompile_py.options import Options
from tfcompile_py.runtime import array_files
from tfcompile_py.runtime.arguments import listed
from tfcompile_py.runtime.model import Model

_HELP = """
\b
Examples:
  tfcompile-py run --config configs/gather.pbtxt --input params=1,2,3,4 --input indices=1,3
  tfcompile-py run saved_model/ --input image=cat.npy --output scores.npy
  tfcompile-py run out/ --inputs batch.npz --output results.npz

Run a model, or an artifact that was saved earlier, and print or save its results.
"""


@click.command(help=_HELP, no_args_is_help=True)
@model_flags
@click.option(
    "--input",
    "assignments",
    metavar="FEED=VALUE",
    multiple=True,
    help="A .npy file, or numbers such as 1,2,3 or [[1,2],[3,4]]. Without FEED=, the feeds are taken in order.",
)
@click.option("--inputs", metavar="FILE", type=PATH, help="An .npz file with an array for each feed.")
@click.option("--output", metavar="FILE", type=PATH, help="Save the results as .npz, or the only one as .npy.")
@click.option("--backend", type=click.Choice(["native", "numpy", "jax", "auto"]), help="Default: native.")
@code_flags
def command(
    options: Options, assignments: Sequence[str], inputs: Path | None, output: Path | None, backend: str | None
) -> None:
    if output and output.suffix.lower() not in (".npy", ".npz"):
        raise click.BadParameter(f"{str(output)!r} must end in .npy or .npz", param_hint="--output")
    typed = _split(assignments)
    files = [Path(text) for text in typed.values() if _is_file(text)]
    values = (array_files.read_arrays(inputs) if inputs else {}) | {key: _value(text) for key, text in typed.items()}
    model = _open(options, backend, values)
    # A value on the command line wins over one in the file, whichever of the feed's names each goes by.
    for key in typed:
        feeds = [feed for index, feed in enumerate(model.feeds) if key in array_files.keys_for(feed, index)]
        if not feeds:
            raise InputError(f"there is no feed {key!r}; the feeds are {listed(feed.name for feed in model.feeds)}")
        values[feeds[0].name] = values[key]
    results = dict(model(*array_files.match_feeds(model.feeds, values)))
    if output:
        write_files({output: _file_bytes(output, results)}, [*files, *filter(None, [inputs]), *_sources(options)])
        return
    for name, array in results.items():
        text = np.array2string(array, max_line_width=120, separator=", ", floatmode="unique")
        heading = f"{name}: {array.dtype.name}{describe_shape(array.shape)} ="
        click.echo(f"{heading}\n{text}" if "\n" in text else f"{heading} {text}")


def _split(assignments: Sequence[str]) -> dict[str, str]:
    typed: dict[str, str] = {}
    for index, assignment in enumerate(assignments):
        key, equals, text = assignment.partition("=")
        key, text = (key.strip(), text) if equals and not os.path.isfile(assignment) else (f"arr_{index}", assignment)
        if key in typed:
            raise InputError(f"feed {key!r} is given twice")
        typed[key] = os.path.expanduser(text)
    return typed


def _is_file(text: str) -> bool:
    return text.lower().endswith((".npy", ".npz"))


def _value(text: str) -> Any:
    if not _is_file(text):
        return array_files.parse_value(text)
    arrays = array_files.read_arrays(text)
    if len(arrays) != 1:
        raise InputError(f"{text} holds {len(arrays)} arrays, not one; pass it as --inputs")
    return next(iter(arrays.values()))


def _is_saved(options: Options) -> bool:
    return options.config is None and is_artifact(options.graph)


def _sources(options: Options) -> list[Path]:
    return [] if _is_saved(options) else options.input_files()


def _open(options: Options, backend: str | None, values: Mapping[str, Any]) -> Model:
    if len(options.signatures) > 1:
        raise ConfigError("only one signature can be run at a time; give --signature once")
    if not _is_saved(options):
        return array_files.with_shapes_of(
            values, options, lambda fitted: pipeline.make_model(fitted, backend or "native")
        )
    model = api.load(options.graph, backend=backend)
    for key in options.signatures:
        if key not in model.signatures:
            raise ConfigError(f"there is no signature {key!r}; the signatures are {listed(model.signatures)}")
        return model.signatures[key]
    return model


def _file_bytes(output: Path, results: Mapping[str, np.ndarray]) -> bytes:
    if output.suffix.lower() == ".npz":
        return array_files.npz_bytes(results)
    if len(results) != 1:
        raise InputError(f"{output} can hold one array, but the fetches are {listed(results)}; name an .npz file")
    return array_files.npy_bytes(next(iter(results.values())))
