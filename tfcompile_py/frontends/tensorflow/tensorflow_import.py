"""Import TensorFlow without its start-up noise. Other modules take `tf` from here."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from tfcompile_py.host.xla_flags import xla_flags_hidden

__all__ = ["tf"]


@contextmanager
def _stderr_discarded() -> Iterator[None]:
    """Some of the noise is written by C++ before its logging reads any setting."""
    sys.stderr.flush()
    saved = os.dup(2)
    try:
        with open(os.devnull, "wb") as null:
            os.dup2(null.fileno(), 2)
        yield
    finally:
        sys.stderr.flush()
        os.dup2(saved, 2)
        os.close(saved)


os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
# TensorFlow is the judge of results, and oneDNN rounds differently from its own kernels.
os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "0")
with _stderr_discarded(), xla_flags_hidden():
    import tensorflow as tf
