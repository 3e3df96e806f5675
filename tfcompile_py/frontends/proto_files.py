"""Read text and binary protos, and tell the kinds apart."""

import io
import re
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from tfcompile_py.errors import Error
from tfcompile_py.frontends.strangers import explain_file, read_file, read_head

if TYPE_CHECKING:
    from google.protobuf.message import Message
    from google.protobuf.text_format import ParseError

M = TypeVar("M", bound="Message")

TEXT_SUFFIXES = (".pbtxt", ".pb.txt", ".txtpb", ".textproto", ".prototxt")

_TEXT_START = rb"(?:\xef\xbb\xbf)?(?:\s|#[^\r\n]*+)*+"
_LENGTH = rb"[\x80-\xff]*[\x00-\x7f]"

# How each of our protos starts: the names of its fields as text, and its first bytes as a binary.
_PROTO_STARTS = {
    "Config": (rb"feed|fetch|variable", rb"[\n\x12]" + _LENGTH + rb"\n" + _LENGTH + rb"\n" + _LENGTH + rb"[\w.]"),
    "GraphDef": (
        rb"node|library|versions?|debug_info",
        rb"\n" + _LENGTH + rb"\n" + _LENGTH + rb"[ -~]+\x12.[A-Za-z_]\w+[\x1a\"*\n]",
    ),
    "SavedModel": (rb"saved_model_schema_version|meta_graphs", rb"\x08\x01\x12"),
    "MetaGraphDef": (
        rb"(meta_info|graph|saver|collection|signature)_def",
        rb"\n" + _LENGTH + rb"\x12" + _LENGTH + rb"\n",
    ),
}


def is_text_name(path: Path) -> bool:
    return path.name.lower().endswith(TEXT_SUFFIXES)


def proto_kind(path: Path, error: type[Error]) -> str | None:
    """Name the proto that a file seems to hold: "Config", "GraphDef", "SavedModel", "MetaGraphDef" or None.

    Raises `error` if it is missing, empty or of another well-known format.
    """
    if explanation := explain_file(path, error):
        raise error(f"{path} {explanation}")
    head = read_head(path, error)
    for kind, (field_names, _) in _PROTO_STARTS.items():
        if re.match(_TEXT_START + rb"(?:" + field_names + rb")\s*[:{<\[]", head):
            if not is_text_name(path):
                raise error(f"{path} holds a text {kind}, but its name says binary. Give it the extension .pbtxt.")
            return kind
    for kind, (_, start) in _PROTO_STARTS.items():
        if re.match(start, head, re.DOTALL):
            if is_text_name(path):
                raise error(f"{path} holds a binary {kind}, but its name says text. Give it the extension .pb.")
            return kind
    return None


def read_proto(path: Path, message: M, error: type[Error]) -> M:
    """Fill `message` from a file, as text or binary according to the file's name."""
    # Imported here because a compile that the cache answers needs only this module's file names.
    from google.protobuf import text_format
    from google.protobuf.message import DecodeError

    data = read_file(path, error)
    kind = message.DESCRIPTOR.name
    try:
        if is_text_name(path):
            text_format.Parse(io.TextIOWrapper(io.BytesIO(data), "utf-8-sig").read(), message)
        else:
            message.ParseFromString(data)
    except UnicodeDecodeError as cause:
        line = data.count(b"\n", 0, cause.start) + 1
        raise error(f"{path}:{line}: this is not UTF-8 text. Save the file as UTF-8.") from None
    except text_format.ParseError as cause:
        raise error(_describe_syntax_error(path, kind, data, cause)) from None
    except RecursionError:
        raise error(f"{path} nests its fields too deeply to be a {kind}.") from None
    except DecodeError:
        raise error(f"{path} is truncated or damaged, or is not a binary {kind}. Copy or export it again.") from None
    return message


def _describe_syntax_error(path: Path, kind: str, data: bytes, cause: "ParseError") -> str:
    # protobuf puts the position and the whole line, which may hold megabytes of weights, before the reason.
    reason = re.sub(r"^\d+(:\d+)? : ('.*': )?", "", str(cause), flags=re.DOTALL)[:200]
    reason = re.sub(r"\b(tfcompile_py\.config|tensorflow)\.", "", reason).rstrip(".")
    unclosed = data.count(b"{") > data.count(b"}")
    hint = " A '{' is never closed: is the file truncated?" if unclosed else ""
    return f"{path}:{cause.GetLine() or 1}:{cause.GetColumn() or 1}: not a valid text {kind}: {reason}.{hint}"
