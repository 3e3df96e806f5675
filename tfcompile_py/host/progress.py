"""Show a terminal which stage a long compile has reached."""

import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager

_QUIET_SECONDS = 0.3


@contextmanager
def stage(text: str) -> Iterator[None]:
    """A spinner appears if the stage lasts, and leaves nothing behind. Logs and pipes see nothing."""
    if sys.stderr is None or not sys.stderr.isatty():
        yield
        return
    from rich.console import Console
    from rich.live import Live
    from rich.spinner import Spinner
    from rich.text import Text

    spinner = Spinner("dots", Text(text))
    live = Live(spinner, console=Console(stderr=True), transient=True, redirect_stdout=False)
    delay = threading.Timer(_QUIET_SECONDS, live.start)
    delay.start()
    try:
        yield
    finally:
        delay.cancel()
        delay.join()
        live.stop()
