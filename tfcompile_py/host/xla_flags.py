"""Keep a user's XLA flags from the copies of XLA in TensorFlow and jaxlib."""

import os
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def xla_flags_hidden() -> Iterator[None]:
    """XLA reads its flags on first use. They would change the code, and an unknown one aborts the process."""
    hidden = {name: value for name in ("XLA_FLAGS", "TF_XLA_FLAGS") if (value := os.environ.pop(name, None))}
    try:
        yield
    finally:
        os.environ.update(hidden)
