"""The JSON file that describes a saved artifact.

Later releases must read every format that was ever written: add keys with defaults, and raise FORMAT only for a change
that an older release would misread. The checksum covers the manifest and, through their digests, the other files.
"""

import dataclasses
import hashlib
import json
from typing import Any

import numpy as np

from tfcompile_py.abi import Layout, Routine
from tfcompile_py.errors import ArtifactError
from tfcompile_py.host.version import __version__
from tfcompile_py.ir.signature import Port, Signature, Variable

FORMAT = 2  # It adds weights outside the object. Any other artifact is still written in the first.
_KIND = "tfcompile-py artifact"


def digest(data: bytes) -> dict[str, Any]:
    return {"bytes": len(data), "sha256": hashlib.sha256(data).hexdigest()}


def _checksum(content: dict[str, Any]) -> str:
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()


def seal(content: dict[str, Any]) -> bytes:
    content = {"kind": _KIND, "format": 2 if "weights" in content else 1, "written_by": __version__, **content}
    return json.dumps({**content, "checksum": _checksum(content)}, indent=1).encode() + b"\n"


def unseal(data: bytes, name: str) -> dict[str, Any]:
    """Return a manifest's content, if it is exactly what some release up to this one wrote."""
    try:
        content = json.loads(data)
    except (ValueError, RecursionError) as error:
        raise ArtifactError(f"{name} is truncated or is not JSON ({error}); compile the model again") from error
    if not isinstance(content, dict) or content.get("kind") != _KIND:
        raise ArtifactError(f"{name} is not the manifest of a tfcompile-py artifact")
    if isinstance(content.get("format"), int) and content["format"] > FORMAT:
        raise ArtifactError(
            f"{name} has format {content['format']}, which is newer than the {FORMAT} that tfcompile-py {__version__} "
            "reads; upgrade tfcompile-py, or compile the model again"
        )
    if content.pop("checksum", None) != _checksum(content):
        raise ArtifactError(f"{name} was edited or damaged: it does not match its checksum; compile the model again")
    return content


def _encode_tensor(tensor: Port | Variable) -> dict[str, Any]:
    fields = {field.name: getattr(tensor, field.name) for field in dataclasses.fields(tensor) if field.compare}
    fields = {name: value for name, value in fields.items() if value or name not in ("sizes", "bound", "replaces")}
    return fields | {"dtype": tensor.dtype.name}


def _dtype(name: str) -> np.dtype:
    if name in np.sctypeDict:
        return np.dtype(name)
    import ml_dtypes  # Importing it takes longer than all the rest of a load.

    return np.dtype(getattr(ml_dtypes, name))


def _decode_tensor(fields: dict[str, Any]) -> dict[str, Any]:
    decoded = {key: tuple(value) if isinstance(value, list) else value for key, value in fields.items()}
    return decoded | {"dtype": _dtype(fields["dtype"])}


def encode_layout(layout: Layout) -> dict[str, Any]:
    routines = [
        {
            "key": routine.key,
            "symbol": routine.symbol,
            "batch_sizes": routine.batch_sizes,
            **({"batch_obstacle": routine.batch_obstacle} if routine.batch_obstacle else {}),
            "feeds": [_encode_tensor(port) for port in routine.signature.feeds],
            "fetches": [_encode_tensor(port) for port in routine.signature.fetches],
            "variables": [_encode_tensor(variable) for variable in routine.signature.variables],
        }
        for routine in layout.routines
    ]
    fields = {name: value for name, value in vars(layout).items() if value or name != "weights_fingerprint"}
    return fields | {"routines": routines}


def decode_layout(fields: dict[str, Any]) -> Layout:
    routines = tuple(
        Routine(
            routine["key"],
            routine["symbol"],
            Signature(
                tuple(Port(**_decode_tensor(port)) for port in routine["feeds"]),
                tuple(Port(**_decode_tensor(port)) for port in routine["fetches"]),
                tuple(Variable(**_decode_tensor(variable)) for variable in routine["variables"]),
            ),
            tuple(routine["batch_sizes"]),
            routine.get("batch_obstacle", ""),
        )
        for routine in fields["routines"]
    )
    return dataclasses.replace(Layout(**fields), routines=routines)
