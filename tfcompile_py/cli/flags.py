"""The flags that several commands share. Together they become one `Options`."""

import dataclasses
import functools
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import click

from tfcompile_py.limits import EXTERNAL_WEIGHT_BYTES, Limits
from tfcompile_py.options import ACTIVATION_TYPES, MAX_THREADS, WEIGHT_TYPES, Options

PATH = click.Path(path_type=Path, readable=False)
_Command = Callable[..., Any]
_UNITS = {"": 0, "K": 10, "M": 20, "G": 30, "T": 40}
_LIMITS = {
    "tensor_bytes": "The largest tensor",
    "weight_bytes": "All weights together",
    "workspace_bytes": "The largest workspace",
    "nodes": "The most nodes",
    "depth": "The deepest nesting of functions and control flow",
}
# What `code_flags`, or a command itself, may add to the options.
_OPTIONAL_FIELDS = (
    *("target_triple", "target_cpu", "target_features", "threads", "winograd", "dump_dir", "cache_dir"),
    *("name", "entry_point", "selftest", "keep_program"),
    *("weight_type", "activation_type", "calibration", "keep_float", "stream", "bounds", "external_weights"),
)


def _sizes(text: str) -> list[int]:
    """Read "1,20", "[1, 20]" or "1x20"; "?" and "None" stand for -1."""
    parts = re.split(r"\s*[,x]\s*|\s+", text.strip("[](), "))
    try:
        return [-1 if part in ("?", "None") else int(part) for part in parts if parts != [""]]
    except ValueError:
        raise click.BadParameter(f"{text!r} is not a list of whole numbers, such as 1,20") from None


def _shape(text: str) -> list[int | str]:
    """Between commas, a size may be a name."""
    parts = [part.strip() for part in text.strip("[](), ").split(",")]
    return [size for part in parts for size in ([part] if part.isidentifier() and part != "None" else _sizes(part))]


def _shapes(_: click.Context, __: click.Parameter, values: Sequence[str]) -> dict[str, list[list[int | str]]]:
    shapes: dict[str, list[list[int | str]]] = {}
    for value in values:
        name, equals, sizes = value.rpartition("=")
        if not equals or not name:
            raise click.BadParameter(f"{value!r} is not a feed's name and its sizes, such as x=1,20")
        shapes.setdefault(name, []).append(_shape(sizes))
    return shapes


def _numbers_by_name(_: click.Context, flag: click.Parameter, values: Sequence[str]) -> dict[str, int]:
    found = [re.fullmatch(r"(.+?)\s*=\s*(-?\d+)\s*", value) for value in values]
    if None in found:
        form = "a feed's name and an axis, such as audio=1" if flag.name == "stream" else "a bound, such as tokens=256"
        raise click.BadParameter(f"{values[found.index(None)]!r} is not {form}")
    return {match[1]: int(match[2]) for match in found if match}


def _amount(text: str) -> int:
    found = re.fullmatch(r"(\d+)\s*(?:([KMGT])I?)?B?", str(text).strip().upper())
    if not found:
        raise click.BadParameter(f"{text!r} is not an amount, such as 500000 or 8G")
    return int(found[1]) << _UNITS[found[2] or ""]


def _short_amount(amount: int) -> str:
    return next(f"{amount >> shift}{unit}" for unit, shift in reversed(_UNITS.items()) if amount % (1 << shift) == 0)


def _decorate(function: _Command, flags: Sequence[Callable[[_Command], _Command]]) -> _Command:
    return functools.reduce(lambda decorated, flag: flag(decorated), reversed(flags), function)


def _options(flags: dict[str, Any]) -> Options:
    """Take the shared flags out of `flags`."""
    model, graph, config = flags.pop("model"), flags.pop("graph") or None, flags.pop("config") or None
    if model and graph:
        raise click.UsageError(f"the model is given twice, as {model!r} and as --graph {graph!r}")
    if not (model or graph or config):
        raise click.UsageError("there is no model: give MODEL, --graph or --config")
    if flags.get("dump_fetch_nodes"):
        graph = graph or config  # Only the Config is read, so no graph need exist.
    optional = {field: flags.pop(field) for field in _OPTIONAL_FIELDS if field in flags}
    limits = {limit: flags.pop(f"max_{limit}") for limit in _LIMITS}
    source = click.get_current_context().get_parameter_source("max_weight_bytes")
    if optional.get("external_weights") and source == click.core.ParameterSource.DEFAULT:
        limits["weight_bytes"] = EXTERNAL_WEIGHT_BYTES
    options = Options.create(
        model or graph,
        config,
        limits=Limits(**limits),
        allow_code=flags.pop("allow_code"),
        **{field: flags.pop(field) for field in ("signature", "tags", "checkpoint", "shapes", "batch_sizes")},
        **optional,
    )
    return dataclasses.replace(options, cache_dir=None) if flags.pop("no_cache", False) else options


def model_flags(command: _Command) -> _Command:
    """Add the flags that select a model. The command receives them, and any `code_flags` below, as `options`."""

    @functools.wraps(command)
    def with_options(**flags: Any) -> Any:
        return command(options=_options(flags), **flags)

    option = click.option
    selection = [
        click.argument("model", required=False),
        option("--graph", metavar="PATH", help="The model, if not given as MODEL. Default: found beside --config."),
        option("--config", metavar="PATH", help="A tf2xla.Config, text or binary, naming the feeds and fetches."),
        option("--signature", metavar="KEY", multiple=True, help="A SavedModel's signature. Repeat it for several."),
        option("--tags", metavar="A,B", help="The tags of the SavedModel's graph, if it has several."),
        option("--checkpoint", metavar="PREFIX", help="The checkpoint that holds the graph's variables."),
        option("--allow_code", is_flag=True, help="Run the Python code that a Keras file holds. Only if you trust it."),
        option(
            "--shape",
            "shapes",
            metavar="FEED=1,20",
            multiple=True,
            callback=_shapes,
            help="A feed's shape; -1 first means any batch. Repeat it for a feed to compile several shapes.",
        ),
        option(
            "--bound",
            "bounds",
            metavar="NAME=256",
            multiple=True,
            callback=_numbers_by_name,
            help="The most that a size may be which has this name in --shape, as in ids=-1,tokens.",
        ),
        option(
            "--batch_sizes",
            metavar="1,8,64",
            type=_sizes,
            help="The sizes from which any batch is put together. Default: chosen from the model's size.",
        ),
    ]
    limits = [
        option(
            f"--max_{limit}",
            metavar="N",
            type=_amount,
            default=_short_amount(getattr(Limits(), limit)),
            show_default=True,
            help=f"{description}.",
        )
        for limit, description in _LIMITS.items()
    ]
    with_options.__click_params__ = []  # type: ignore[attr-defined]
    _decorate(with_options, limits).__click_params__ += getattr(command, "__click_params__", [])  # type: ignore[attr-defined]
    return _decorate(with_options, selection)


def code_flags(command: _Command) -> _Command:
    """Add the flags that shape the generated code. It goes below `model_flags`."""
    option = click.option
    flags = [
        option("--target_triple", metavar="TRIPLE", help="Such as aarch64-linux-gnu. Default: this machine's."),
        option(
            "--target_cpu",
            metavar="CPU,...",
            help="Such as x86-64-v3; with several, the best is picked at run time. "
            "Default: this machine's, or the baseline of --target_triple.",
        ),
        option("--target_features", metavar="+A,-B", help="Features to add to the CPU or take from it."),
        option(
            "--threads",
            metavar="N",
            type=click.IntRange(1, MAX_THREADS),
            default=1,
            help="The most threads that one call uses. Default: 1.",
        ),
        option(
            "--winograd/--no_winograd",
            default=True,
            help="Allow Winograd convolution, which is faster but stores larger filters. Default: allowed.",
        ),
        option(
            "--stream",
            metavar="FEED=AXIS",
            multiple=True,
            callback=_numbers_by_name,
            help="Take this feed in chunks of its stated shape along the axis, and keep the history between calls.",
        ),
        option("--weight_type", type=click.Choice(WEIGHT_TYPES), help="Store the weights in fewer bits."),
        option("--activation_type", type=click.Choice(ACTIVATION_TYPES), help="Multiply in integers."),
        option(
            "--calibration",
            metavar="PATH",
            multiple=True,
            callback=lambda _, __, paths: paths or None,
            help="An .npz or .npy file of samples, or a folder of them, that fix the activations' ranges. "
            "Default: ranges are taken at run time.",
        ),
        option("--keep_float", metavar="PATTERN", multiple=True, help="Nodes not to quantize, such as 'head/*'."),
        option(
            "--external_weights",
            is_flag=True,
            help="Keep the weights in NAME.weights, which the caller passes in and retraining can replace. "
            f"The default of --max_weight_bytes is then {_short_amount(EXTERNAL_WEIGHT_BYTES)}.",
        ),
        option("--dump_dir", metavar="DIR", type=PATH, help="Write each stage's result here."),
        option("--cache_dir", metavar="DIR", type=PATH, help="Where compiles are cached. Also $TFCOMPILE_PY_CACHE."),
        option("--no_cache", is_flag=True, help="Neither read nor write the cache."),
    ]
    return _decorate(command, flags)
