"""Tables as Markdown, and the headline chart."""

import importlib.util
import platform
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import click

PAGE, CHART = "benchmarks.md", "benchmarks.svg"


@dataclass(frozen=True)
class Table:
    title: str
    note: str
    rows: Sequence[Mapping[str, str]]  # Each has the same keys, which head the columns.
    bars: Mapping[str, float] = field(default_factory=dict)  # Speed over the fastest peer's, for the chart.

    def markdown(self) -> str:
        headings = list(self.rows[0])
        lines = [headings, ["---", *["--:"] * (len(headings) - 1)], *(list(row.values()) for row in self.rows)]
        return f"## {self.title}\n\n{self.note}\n\n" + "".join(f"| {' | '.join(line)} |\n" for line in lines)


def microseconds(seconds: float) -> str:
    value = seconds * 1e6
    return f"{value:,.{2 if value < 10 else 1 if value < 100 else 0}f}"


def megabytes(count: float) -> str:
    return f"{count / 1e6:,.2f}"


def ratio(value: float) -> str:
    return f"{value:.2f}\N{MULTIPLICATION SIGN}"


def write(directory: Path, tables: Sequence[Table]) -> None:
    """The page's other tables stay, if they are from this kind of processor."""
    directory.mkdir(parents=True, exist_ok=True)
    page = directory / PAGE
    command = "python -m benchmarks SUITE --out docs"
    heading = f"# Benchmarks\n\nWritten by `{command}` on {_processor()}. Every output is checked first.\n"
    earlier, *old = re.split(r"\n(?=## )", page.read_text(encoding="utf-8") if page.exists() else "")
    by_title = {text.partition("\n")[0]: text for text in (old if _processor() in earlier else ())}
    by_title |= {f"## {table.title}": table.markdown() for table in tables}
    bars = next((table.bars for table in tables if table.bars), None)
    if bars and importlib.util.find_spec("matplotlib"):
        _draw(directory / CHART, bars)
    elif bars:
        click.echo("No chart: matplotlib is missing.", err=True)
    chart = [f"![Speed over the fastest peer's, for each model]({CHART})\n"] * (directory / CHART).exists()
    page.write_text("\n".join([heading, *chart, *by_title.values()]), encoding="utf-8")


def _processor() -> str:
    import llvmlite.binding as llvm

    name = re.search(r"^model name\s*: (.*)", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    return f"{name[1] if name else platform.machine()} ({llvm.get_host_cpu_name()})"


def _draw(path: Path, bars: Mapping[str, float]) -> None:
    import matplotlib
    from matplotlib.figure import Figure

    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": CHART}):
        figure = Figure(figsize=(8, 1 + 0.3 * len(bars)), layout="constrained")
        axes = figure.subplots()
        colours = ["#2a6fb0" if value >= 1 else "#b0552a" for value in bars.values()]
        axes.bar_label(axes.barh(list(bars), list(bars.values()), color=colours), fmt=ratio, padding=3)
        axes.axvline(1, color="#444444", linestyle="--", linewidth=1)
        axes.invert_yaxis()
        axes.margins(x=0.1, y=0.02)
        axes.set_xlabel(f"Speed over the fastest peer's, float32, {_processor()}")
        axes.spines[["top", "right"]].set_visible(False)
        figure.savefig(path, metadata={"Date": None, "Creator": None})
