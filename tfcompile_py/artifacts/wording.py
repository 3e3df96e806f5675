"""Describe shapes, types and targets in the same way in headers, messages and `repr`."""

from collections.abc import Sequence

from tfcompile_py.artifacts.artifact import Cpu
from tfcompile_py.ir.signature import Port, Variable


def describe_shape(shape: Sequence[int], bounded: Sequence[int] = ()) -> str:
    sizes = ("batch" if size < 0 else f"<={size}" if axis in bounded else str(size) for axis, size in enumerate(shape))
    return f"[{','.join(sizes)}]"


def describe_named(port: Port) -> str:
    sizes = (f"{name}<={size}" if name else "batch" if size < 0 else str(size) for name, size in port.named_shape)
    return f"[{','.join(sizes)}]"


def describe_type(tensor: Port | Variable) -> str:
    if isinstance(tensor, Port) and tensor.sizes:
        return f"{tensor.dtype.name}{describe_named(tensor)}"
    return tensor.dtype.name + describe_shape(tensor.shape, tensor.bounded if isinstance(tensor, Port) else ())


def describe_target(targets: Sequence[Cpu]) -> str:
    return f"{targets[0].triple} ({', '.join(target.cpu or 'generic' for target in targets)})"
