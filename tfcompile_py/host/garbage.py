"""Keep Python's collector from walking the frameworks' objects again and again."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager

_YOUNG_OBJECTS = 100_000


@contextmanager
def collected_rarely() -> Iterator[None]:
    """A compile makes millions of small objects, and a full collection with TensorFlow loaded takes 0.3 s."""
    usual = gc.get_threshold()
    gc.set_threshold(usual[0] and max(usual[0], _YOUNG_OBJECTS), *usual[1:])
    try:
        yield
    finally:
        if usual[0] != _YOUNG_OBJECTS:  # Otherwise another thread's compile set it, and will restore it.
            gc.set_threshold(*usual)
