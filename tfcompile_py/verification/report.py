"""What `verify` found."""

from collections.abc import Mapping
from dataclasses import dataclass

from tfcompile_py.host.tables import table


@dataclass(frozen=True)
class Comparison:
    """The worst error of one back end on one fetch or written variable."""

    name: str
    type: str
    backend: str  # "numpy" or "native".
    absolute: float
    relative: float
    tolerance: float
    random: bool = False  # Only its shape and dtype count.

    @property
    def ok(self) -> bool:
        return self.random or self.relative <= self.tolerance


@dataclass(frozen=True)
class Diagnosis:
    backend: str
    node: str | None  # The first that differs, if one could be found.
    rounding: bool  # Whether rounding alone can move the result that far.
    text: str


@dataclass(frozen=True)
class Loss:
    """What quantizing costs against the float model."""

    errors: Mapping[str, float]  # For each result, the root mean square of the error over that of the values.
    layers: Mapping[str, float]  # The nodes that cause the most, and the share of each in the squared error.

    def __str__(self) -> str:
        errors = table(((name, f"{error:.2%}") for name, error in self.errors.items()), ("result", "rms error"))
        layers = table(((node, f"{share:.0%}") for node, share in self.layers.items()), ("layer", "share of the error"))
        advice = ["", layers, "", "Name a layer in --keep_float to leave it as it is."] if self.layers else []
        return "\n".join(["Against the float model:", "", errors, *advice])


@dataclass(frozen=True)
class Report:
    """True if everything agrees. `str` gives a table."""

    reference: str
    inputs: str
    comparisons: tuple[Comparison, ...]
    diagnosis: Diagnosis | None = None
    with_nan: tuple[str, ...] = ()  # The results of which the reference gave some elements as NaN.
    loss: Loss | None = None  # If the model was quantized on request.

    @property
    def ok(self) -> bool:
        return all(comparison.ok for comparison in self.comparisons)

    def __bool__(self) -> bool:
        return self.ok

    def __str__(self) -> str:
        headings = "result", "type", "back end", "abs error", "rel error", "tolerance", ""
        rows = table(map(_row, self.comparisons), headings)
        notes = [f"{self.reference} itself gives NaN in {x!r}; those elements are not compared." for x in self.with_nan]
        loss = ["", str(self.loss)] if self.loss else []
        verdict = self.diagnosis.text if self.diagnosis else f"All results agree with {self.reference}."
        return "\n".join([f"Compared with {self.reference} on {self.inputs}.", "", rows, "", *notes, verdict, *loss])


def _row(each: Comparison) -> tuple[str, ...]:
    if each.random:
        return each.name, each.type, each.backend, "-", "-", "-", "random: only the type is compared"
    numbers = (f"{number:.1e}" if number else "0" for number in (each.absolute, each.relative, each.tolerance))
    return each.name, each.type, each.backend, *numbers, "ok" if each.ok else "MISMATCH"
