"""Size limits, checked before TensorFlow or XLA can allocate what a small hostile file asks for."""

from dataclasses import dataclass, fields

from tfcompile_py.errors import ConfigError, LimitError

_GIB = 1 << 30
EXTERNAL_WEIGHT_BYTES = 64 * _GIB  # The default for `weight_bytes` when no object has to hold them.


@dataclass(frozen=True)
class Limits:
    """Each field can be raised with the flag `--max_FIELD`."""

    tensor_bytes: int = 2 * _GIB  # Any one tensor.
    weight_bytes: int = 2 * _GIB  # All constants and variables together.
    workspace_bytes: int = 4 * _GIB
    nodes: int = 500_000  # With every function call counted as the function's body.
    depth: int = 64  # Calls, loops and branches inside each other.

    def __post_init__(self) -> None:
        for field in fields(self):
            value = getattr(self, field.name)
            if not isinstance(value, int) or value < 1:
                raise ConfigError(f"the limit '{field.name}' must be a positive integer, not {value!r}")

    def check(self, limit: str, amount: int, subject: str) -> None:
        """Raise LimitError if `amount` is over the field named `limit`."""
        allowed = getattr(self, limit)
        if amount > allowed:
            unit = {"nodes": "nodes", "depth": "levels of nesting"}.get(limit, "bytes")
            outgrows_object = limit == "weight_bytes" and allowed == Limits.weight_bytes
            outside = " More than 2 GiB needs --external_weights." if outgrows_object else ""
            raise LimitError(
                f"{subject} would take {amount:,} {unit}, over the limit of {allowed:,}. "
                f"If that is intended, raise it with --max_{limit}, or limits=Limits({limit}=...) in Python.{outside}"
            )
