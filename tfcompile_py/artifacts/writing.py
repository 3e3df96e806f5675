"""Write a set of files so that a failure or an interruption leaves the earlier ones intact."""

import os
import secrets
import signal
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from tfcompile_py.errors import ArtifactError

Data = bytes | memoryview


@contextmanager
def _uninterrupted() -> Iterator[None]:
    """Put off Ctrl-C and a polite kill. Python delivers signals to the main thread alone."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    pending: list[int] = []
    numbers = [number for number in (signal.SIGINT, signal.SIGTERM) if signal.getsignal(number) is not None]
    handlers = {number: signal.signal(number, lambda number, _: pending.append(number)) for number in numbers}
    try:
        yield
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
        for received in pending:
            signal.raise_signal(received)


def _check_destinations(paths: Iterable[Path], inputs: Iterable[Path]) -> None:
    sources = [source for source in inputs if source.exists()]
    seen: dict[str, Path] = {}
    for path in paths:
        if path.is_dir():
            raise ArtifactError(f"cannot write {path}: it is a folder; give a file's name")
        if path.is_file() and any(path.samefile(source) for source in sources):
            raise ArtifactError(f"cannot write {path}: it is one of the model's own files; choose another name")
        if seen.setdefault(os.path.realpath(path), path) != path:
            raise ArtifactError(f"cannot write {path}: another output has the same place; choose another name")


def write_files(files: Mapping[Path, Data], inputs: Iterable[Path] = ()) -> None:
    """Write every file under a temporary name, then rename them all, in order. None may be one of `inputs`."""
    staged: dict[Path, Path] = {}
    path = None
    try:
        _check_destinations(files, inputs)
        for path, data in files.items():
            if path.exists() and not path.is_file():
                path.write_bytes(data)  # A device or a pipe must not be replaced.
                continue
            final = Path(os.path.realpath(path))
            final.parent.mkdir(parents=True, exist_ok=True)
            staged[final] = final.with_name(f".tfcompile-{secrets.token_hex(8)}.tmp")
            staged[final].write_bytes(data)
        with _uninterrupted():
            for path, temporary in staged.items():
                temporary.replace(path)
    except OSError as error:
        reason = "part of its path is not a folder" if isinstance(error, FileExistsError) else error.strerror
        raise ArtifactError(f"cannot write {path or error.filename}: {reason}") from error
    finally:
        for temporary in staged.values():
            with suppress(OSError):
                temporary.unlink()


def dumper(dump_dir: Path | None, label: str) -> Callable[[str, str], None] | None:
    """A function that writes a stage's text under a file name, if dumps are wanted."""
    if dump_dir is None:
        return None
    return lambda name, text: write_files({dump_dir / f"{label}.{name}": text.encode(errors="backslashreplace")})
