"""tfcompile-py inspect: what a model holds, and what keeps it from compiling."""

import math
import textwrap
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import click

from tfcompile_py.artifacts.writing import write_files
from tfcompile_py.cli.flags import PATH, model_flags
from tfcompile_py.frontends.config import Config, format_shape, read_config
from tfcompile_py.frontends.proto_files import is_text_name
from tfcompile_py.frontends.stablehlo import modules as stablehlo_input
from tfcompile_py.ir.program import Op, Program, TensorType
from tfcompile_py.ir.schema import ELEMENTWISE
from tfcompile_py.options import Options

if TYPE_CHECKING:
    from tfcompile_py.frontends.tensorflow.inspection import Inspection
    from tfcompile_py.frontends.tensorflow.source import LoadedModel

_HELP = """\b
Examples:
  tfcompile-py inspect saved_model/
  tfcompile-py inspect model.pb --shape input=1,224,224,3 --write_config model.pbtxt

Show a model's signatures, feeds, fetches, variables and ops, and every node that cannot be compiled.
Without a Config or a signature, the feeds and fetches are guessed.
"""


@click.command(help=_HELP)
@model_flags
@click.option("--write_config", metavar="FILE", type=PATH, help="Write a starter Config with these feeds and fetches.")
def command(options: Options, write_config: Path | None) -> None:
    shapes = {name: alternatives[0] for name, alternatives in options.shapes.items()}
    if stablehlo_input.is_module(options.graph):
        if write_config:
            raise click.UsageError("a StableHLO module has its own arguments and results, so it takes no Config")
        _show_module(stablehlo_input.open_module(options.graph, shapes))
        return
    if write_config and (not is_text_name(write_config) or len(options.signatures) > 1):
        raise click.UsageError("--write_config writes one text Config, so it takes a .pbtxt name and one signature")
    config = None if options.config is None else read_config(options.config)

    from tfcompile_py.frontends.tensorflow.inspection import inspect_source
    from tfcompile_py.frontends.tensorflow.loading import load_source

    source = load_source(options.graph, options.tags, options.checkpoint)
    _show_signatures(source)
    for signature in options.signatures or [None]:
        inspection = inspect_source(source, config, signature, shapes, options.limits)
        _show_inspection(inspection)
    if write_config:
        write_files({write_config: _config_text(inspection.config).encode()}, options.input_files())
        click.echo(f"Wrote {write_config}.")


def _section(title: str, rows: Iterable[Sequence[str]]) -> None:
    rows = list(rows)
    if not rows:
        return
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    click.secho(title, bold=True)
    for row in rows:
        click.echo("  " + "  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip())
    click.echo()


def _show_signatures(source: "LoadedModel") -> None:
    _section(
        "Signatures",
        (
            [key, f"({', '.join(signature.inputs)}) -> ({', '.join(signature.outputs)})"]
            for key, signature in source.signatures.items()
        ),
    )


def _show_inspection(inspection: "Inspection") -> None:
    config, program = inspection.config, inspection.program
    results = {port.tensor: port for port in program.signature.fetches} if program else {}
    _section(
        f"Feeds, from {inspection.selected_by}",
        ([feed.tensor, f"{feed.dtype or ''}{format_shape(feed.shape)}", feed.name] for feed in config.feeds),
    )
    _section(
        f"Fetches, from {inspection.selected_by}",
        (
            [
                fetch.tensor,
                str(TensorType(p.shape, p.dtype, p.bounded)) if (p := results.get(fetch.tensor)) else "",
                fetch.name,
            ]
            for fetch in config.fetches
        ),
    )
    _section(
        "Variables",
        (
            [
                name,
                f"{dtype or ''}{format_shape(shape)}",
                "state" if name in inspection.state else "frozen" if program else "",
            ]
            for name, (dtype, shape) in sorted(inspection.variables.items())
        ),
    )
    _show_totals(inspection.op_counts, inspection.parameters, program)
    for note in inspection.notes:
        click.echo(note)
    if inspection.assumed:
        tried = ", ".join(f"{name} {format_shape(shape)}" for name, shape in inspection.assumed.items())
        click.echo(f"Open shapes were tried as {tried}. Give the real ones with --shape.")
    click.echo(
        f"It does not compile as it is: {inspection.obstacle}" if inspection.obstacle else "Every node compiles."
    )


def _show_module(program: Program) -> None:
    for title, ports in (("Feeds", program.signature.feeds), ("Fetches", program.signature.fetches)):
        _section(title, ([port.name, str(TensorType(port.shape, port.dtype, port.bounded))] for port in ports))
    ops = list(program.body.walk())
    parameters = sum(op.result.type.size for op in ops if op.name == "constant" and any(op.attributes["value"].strides))
    _show_totals(Counter(op.name for op in ops), parameters, program)


def _show_totals(op_counts: Counter[str], parameters: int, program: Program | None) -> None:
    counts = ", ".join(f"{op}={count}" for op, count in sorted(op_counts.items(), key=lambda item: (-item[1], item[0])))
    _section(f"Ops: {op_counts.total():,}", ([line] for line in textwrap.wrap(counts, 100)))
    click.echo(f"Parameters: {parameters:,}")
    if program:
        ops = list(program.body.walk())
        caveat = ", counting each loop's body once" if any(op.name == "while" for op in ops) else ""
        click.echo(f"FLOPs: {sum(map(_operations, ops)):,}{caveat}")


def _operations(op: Op) -> int:
    """Count two for each multiply-add of a contraction, and one for each element of other arithmetic."""
    if op.name == "dot_general":
        depth = math.prod(op.operands[0].shape[axis] for axis in op.attributes["lhs_contracting_dimensions"])
        return 2 * op.result.type.size * depth
    if op.name == "convolution":
        taps = op.operands[1].type.size // max(
            op.operands[1].shape[op.attributes["kernel_output_feature_dimension"]], 1
        )
        return 2 * op.result.type.size * taps // math.prod(op.attributes["lhs_dilation"])
    if op.name == "reduce":
        return op.operands[0].type.size
    if op.name == "reduce_window":
        return op.results[0].type.size * math.prod(op.attributes["window_dimensions"])
    is_arithmetic = op.name in ELEMENTWISE and op.name != "convert" and op.results[0].dtype.kind not in "biu"
    return op.results[0].type.size if is_arithmetic and op.results[0].shape else 0


def _config_text(config: Config) -> str:
    header = "# A starter Config. Remove the fetches that you do not need.\n"
    if any(feed.shape is None or None in feed.shape for feed in config.feeds):
        header += "# A first size of -1 means any batch. Fill in other -1s and any unknown_rank, or pass --shape.\n"
    return header + config.to_text()
