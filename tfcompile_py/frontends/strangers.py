"""Say what a file is when it is not what was expected."""

import re
from pathlib import Path

from tfcompile_py.errors import Error, GraphError

_HEAD_BYTES = 1 << 16
_ONNX = "is an ONNX model. Convert it with onnx2tf, as docs/other-frameworks.md shows, and compile the result."

_FOREIGN_STARTS = (
    (rb"version https://git-lfs", "is a Git LFS pointer, not the file itself. Run 'git lfs pull'."),
    (rb"....TFL3", "is a TensorFlow Lite model. Name it as the model, not as the Config."),
    (
        rb"\x89HDF",
        "is an HDF5 (.h5) file. A whole Keras model in that format is named as the model, not as the Config.",
    ),
    (rb"\x08[\x03-\x20][\x12:]", _ONNX),
    (rb"PK\x03\x04", "is a zip archive, or a truncated Keras model. Unpack it, or copy it again."),
    (rb"\x1f\x8b", "is compressed with gzip. Unpack it first."),
    (rb"\xff\xfe|\xfe\xff", "is UTF-16 text. Save it as UTF-8."),
    (rb"(?i:\s*<(!doctype|html))", "is a web page. Download the raw file instead."),
)


def explain_file(path: Path, error: type[Error] = GraphError) -> str | None:
    """The rest of a sentence that begins with the path, if the file is empty or in a well-known other format."""
    head = read_head(path, error)
    if not head.removeprefix(b"\xef\xbb\xbf").strip():
        return "is empty. Copy or export it again."
    if path.suffix == ".index" or path.suffix.startswith(".data-"):
        return "is part of a checkpoint. Name the .meta or .pb file, and this with --checkpoint."
    starts = (explanation for start, explanation in _FOREIGN_STARTS if re.match(start, head, re.DOTALL))
    return next(starts, _ONNX if path.suffix == ".onnx" else None)


def read_head(path: Path, error: type[Error] = GraphError) -> bytes:
    return read_file(path, error, _HEAD_BYTES)


def read_file(path: Path, error: type[Error], size: int = -1) -> bytes:
    try:
        with path.open("rb") as file:
            return file.read(size)
    except OSError as cause:
        raise error(f"cannot read {path}: {cause.strerror}") from None
