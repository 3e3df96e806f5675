"""tfcompile-py inspect: what a model holds, and what keeps it from compiling."""

import math
import textwrap
from collections.abc import Sequence
from pathlib import Path

import click

from tfcompile_py.artifacts.writing import write_files
from tfcompile_py.cli.flags import PATH, model_flags
from tfcompile_py.frontends.config import format_shape
from tfcompile_py.frontends.describing import describe
from tfcompile_py.frontends.proto_files import is_text_name
from tfcompile_py.frontends.protocol import Description
from tfcompile_py.host.tables import table
from tfcompile_py.ir.program import Op
from tfcompile_py.ir.schema import ELEMENTWISE
from tfcompile_py.options import Options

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
    shapes = {name: tuple(options.bounds.get(size, size) for size in each[0]) for name, each in options.shapes.items()}
    if write_config and (not is_text_name(write_config) or len(options.signatures) > 1):
        raise click.UsageError("--write_config writes one text Config, so it takes a .pbtxt name and one signature")
    for description in describe(options.opening, shapes):
        if write_config and description.starter_config is None:
            raise click.UsageError("a model in this format has its own feeds and fetches, so it takes no Config")
        _show(description)
        if write_config and description.starter_config:
            write_files({write_config: description.starter_config.encode()}, options.input_files())
            click.echo(f"Wrote {write_config}.")


def _section(title: str, rows: Sequence[Sequence[str]]) -> None:
    if rows:
        click.secho(title, bold=True)
        click.echo(textwrap.indent(table(rows), "  ") + "\n")


def _show(description: Description) -> None:
    for title, rows in description.tables.items():
        _section(title, rows)
    commonest = sorted(description.op_counts.items(), key=lambda item: (-item[1], item[0]))
    counts = ", ".join(f"{op}={count}" for op, count in commonest)
    _section(f"Ops: {description.op_counts.total():,}", [[line] for line in textwrap.wrap(counts, 100)])
    click.echo(f"Parameters: {description.parameters:,}")
    if description.program:
        ops = list(description.program.body.walk())
        caveat = ", counting each loop's body once" if any(op.name == "while" for op in ops) else ""
        click.echo(f"FLOPs: {sum(map(_operations, ops)):,}{caveat}")
    for note in description.notes:
        click.echo(note)
    if description.assumed:
        tried = ", ".join(f"{name} {format_shape(shape)}" for name, shape in description.assumed.items())
        click.echo(f"Open shapes were tried as {tried}. Give the real ones with --shape.")
    obstacle = description.obstacle
    click.echo(f"It does not compile as it is: {obstacle}" if obstacle else "Every node compiles.")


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
