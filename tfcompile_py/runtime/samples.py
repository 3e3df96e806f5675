"""Read and check calibration samples."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from tfcompile_py.artifacts.wording import describe_type
from tfcompile_py.errors import ConfigError, InputError
from tfcompile_py.ir.dtypes import is_inexact
from tfcompile_py.ir.signature import Port, Signature
from tfcompile_py.options import sample_files
from tfcompile_py.runtime import arguments, array_files

Arrays = list[np.ndarray]


def sort_samples(given: Sequence[Any], signatures: Sequence[Signature]) -> list[list[Arrays]]:
    """For each signature, the feeds of the samples that fit it. Each sample must fit one, and each must get one."""
    fitting: list[list[Arrays]] = [[] for _ in signatures]
    for label, values, may_be_stacked in _named(given):
        refusals = []
        for signature, samples in zip(signatures, fitting, strict=True):
            try:
                samples += _checked(signature.tensors, values, may_be_stacked)
            except InputError as refusal:
                refusals.append(str(refusal))
        if len(refusals) == len(signatures):
            raise ConfigError(f"calibration {label}: {'; '.join(dict.fromkeys(refusals))}")
    for signature, samples in zip(signatures, fitting, strict=True):
        if not samples:
            feeds = ", ".join(f"{port.name!r} {describe_type(port)}" for port in signature.tensors)
            raise ConfigError(
                f"calibration is empty: there is no sample for feed {feeds}. "
                "Give some, or leave it out to have ranges taken at run time"
            )
    return fitting


def _named(given: Sequence[Any]) -> Iterator[tuple[str, Any, bool]]:
    for index, sample in enumerate(given):
        if not isinstance(sample, Path):
            yield f"sample {index}", sample, False
            continue
        for path in sample_files(sample):
            yield f"file {path}", array_files.read_arrays(path), True


def _checked(ports: Sequence[Port], values: Any, may_be_stacked: bool) -> list[Arrays]:
    if not isinstance(values, Mapping):
        listed = arguments.bind(ports, values if isinstance(values, list | tuple) else [values], {})
        values = {port.name: value for port, value in zip(ports, listed, strict=True)}
    arrays = {key: value if isinstance(value, list) else arguments.as_array(value) for key, value in values.items()}
    feeds = array_files.match_feeds(ports, arrays)
    samples = _unstacked(ports, feeds) if may_be_stacked else [feeds]
    for index, sample in enumerate(samples):
        place = f"sample {index}: " * (len(samples) > 1)
        if isinstance(mismatch := arguments.match_shapes(ports, sample), str):
            raise InputError(place + mismatch)
        for port, feed in zip(ports, sample, strict=True):
            if port.shape[:1] == (-1,) and not len(feed):
                raise InputError(f"{place}feed {port.name!r} is empty; give it at least one row")
            if is_inexact(feed.dtype) and np.isnan(feed).any():
                raise InputError(f"{place}feed {port.name!r} holds NaN; leave the sample out")
    return samples


def _unstacked(ports: Sequence[Port], feeds: Arrays) -> list[Arrays]:
    """A file may hold many samples: along a further first axis, or along a batch of one."""
    pairs = list(zip(ports, feeds, strict=True))
    if len({feed.shape[:1] for feed in feeds}) == 1:
        if all(feed.ndim == len(port.shape) + 1 for port, feed in pairs):
            return [[np.asarray(feed[index]) for feed in feeds] for index in range(len(feeds[0]))]
        if all(port.shape[:1] == (1,) and feed.ndim == len(port.shape) for port, feed in pairs):
            return [[feed[index : index + 1] for feed in feeds] for index in range(len(feeds[0]))]
    return [feeds]
