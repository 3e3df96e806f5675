"""TensorLists, and TensorArrays, whose contents follow their flow."""

import contextlib
from dataclasses import dataclass, replace
from typing import Any

from tfcompile_py.frontends.rows import MIXES, PLACED, SIZED, Flaw, Numbers, Rows
from tfcompile_py.frontends.tensorflow.rows.calls import Call
from tfcompile_py.frontends.tensorflow.rows.facts import (
    BATCH,
    UNKNOWN,
    Dim,
    Fact,
    Handle,
    Items,
    Size,
    Tensor,
    Unproven,
    filled,
    holding,
    is_shared,
    join,
)


@dataclass(frozen=True)
class Cursor(Flaw):
    """The counter of a loop that visits the rows one by one. It may only pick its own row's item of a list."""


@dataclass(frozen=True)
class RowWritten(Flaw):
    """A list with an item for each row, of which a loop has written some."""

    before: Items
    cursor: Cursor
    item: Tensor


def _checked(fact: Fact, kind: type) -> Any:
    if isinstance(fact, Flaw):
        raise Spoiled(fact)
    if not isinstance(fact, kind):
        raise Unproven(UNKNOWN)
    return fact


class Spoiled(Exception):
    def __init__(self, flaw: Flaw) -> None:
        self.flaw = Flaw(flaw.reason)


def _length(count: Fact) -> Dim:
    length = _checked(count, Tensor).table.item()
    if isinstance(length, Size | Flaw) and length != BATCH:
        raise Unproven(SIZED)
    return length


def _blank(shape: Fact) -> Tensor | None:
    with contextlib.suppress(Unproven):
        if isinstance(shape, Tensor) and len(shape.dims) == 1 and -1 not in shape.table.tolist():
            return filled(shape.table.tolist(), 0)
    return None


def _item(fact: Fact) -> Tensor:
    item = _checked(fact, Tensor)
    if item.is_sized or (item.rows and item.rows.numbers):
        raise Unproven(SIZED if item.is_sized else PLACED)
    return Tensor(item.shape, item.rows)


def _any_item(items: Items, shape: Fact | None = None) -> Tensor:
    if not (item := items.item or items.blank or (shape and _blank(shape))):
        raise Unproven(UNKNOWN)
    return _item(item)


def _check_index(items: Items, index: Fact) -> None:
    if items.length == BATCH:
        if not isinstance(index, Cursor):
            raise Unproven(MIXES)
    elif not is_shared(_checked(index, Tensor)):
        raise Unproven(MIXES)


def _read(items: Items, index: Fact, shape: Fact | None = None) -> Tensor:
    _check_index(items, index)
    return _any_item(items, shape)


def _write(call: Call, items: Items, index: Fact, value: Fact, grows: bool = False) -> Fact:
    _check_index(items, index)
    item = _item(value)
    if isinstance(index, Cursor):
        if item.rows:
            raise Unproven(MIXES)
        return RowWritten(call.blame(PLACED).reason, items, index, item)
    joined = _checked(join(items.item or item, item, call.subject), Tensor)
    assert isinstance(value, Tensor)
    length = None if grows or items.grows else items.length
    return replace(items, item=joined, length=length, wrote=(items, index, value))


def _unstack(value: Fact) -> Items:
    tensor = _item(value)
    if tensor.shape is None:
        return Items(tensor, None)
    if tensor.rows and not tensor.rows.axis and tensor.share > 1:
        raise Unproven(MIXES)
    rows = replace(tensor.rows, axis=tensor.rows.axis - 1) if tensor.rows and tensor.rows.axis else None
    return Items(Tensor(tensor.shape[1:], rows), tensor.shape[0])


def _stack(call: Call, items: Items, count: Dim, shape: Fact | None = None) -> Tensor:
    item = _any_item(items, shape)
    if items.length == BATCH:
        if count != BATCH or item.rows or None in item.dims:  # Each row's item could have a size of its own.
            raise Unproven(MIXES)
        return Tensor((BATCH, *item.dims), Rows(0))
    call.notes.open_shapes += count is None
    rows = item.rows and replace(item.rows, axis=item.rows.axis + 1)
    return Tensor(None if item.shape is None else (count, *item.shape), rows)


def _count(items: Items, indices: Fact) -> Dim:
    """How many items the indices pick. Of a list with an item for each row, they must pick all in order."""
    tensor = _checked(indices, Tensor)
    if items.length == BATCH and tensor.shape == (BATCH,) and tensor.rows.numbers == Numbers():
        return BATCH
    if items.length == BATCH or not is_shared(tensor):
        raise Unproven(MIXES)
    return tensor.shape[0] if tensor.shape else None


def _scatter(call: Call, items: Items, indices: Fact, value: Fact) -> Items:
    count, new = _count(items, indices), _unstack(value)
    if (count == BATCH) != (new.length == BATCH):
        raise Unproven(MIXES)
    assert new.item
    item = _checked(join(items.item or new.item, new.item, call.subject), Tensor)
    return Items(item, None if items.grows and count != BATCH else items.length, items.blank, items.grows)


def _on_list(call: Call, op: str, inputs: list[Fact]) -> list[Fact] | None:
    match op, inputs:
        case "EmptyTensorList", [shape, _]:
            return [Items(None, 0, _blank(shape))]
        case "TensorListReserve", [shape, count]:
            return [Items(None, _length(count), _blank(shape))]
        case "TensorListFromTensor", [tensor, _]:
            return [_unstack(tensor)]
        case "TensorListScatter" | "TensorListScatterV2", [tensor, indices, *_]:
            return [_scatter(call, Items(None, None), indices, tensor)]
    if not isinstance(items := inputs[0], Items):
        return None
    match op, inputs[1:]:
        case "TensorListLength", []:
            return [holding(items.length)]
        case "TensorListGetItem", [index, *shapes]:
            return [_read(items, index, *shapes)]
        case "TensorListSetItem", [index, item]:
            return [_write(call, items, index, item, call.attr("resize_if_index_out_of_bounds").b)]
        case "TensorListPushBack", [item]:
            pushed = _checked(_write(call, items, Tensor(()), item), Items)
            return [replace(pushed, length=items.length + 1 if isinstance(items.length, int) else None)]
        case "TensorListPopBack", [shape]:
            item = _read(items, Tensor(()), shape)
            return [Items(items.item, items.length - 1 if isinstance(items.length, int) else None), item]
        case "TensorListStack", [shape]:
            count = call.attr("num_elements").i
            return [_stack(call, items, items.length if count < 0 else count, shape)]
        case "TensorListGather", [indices, *shapes]:
            return [_stack(call, items, _count(items, indices), *shapes)]
        case "TensorListScatterIntoExistingList", [tensor, indices]:
            return [_scatter(call, replace(items, grows=items.grows or op == call.op), indices, tensor)]
    return None


_AS_ON_A_LIST = {
    "TensorArraySizeV3": "TensorListLength",
    "TensorArrayReadV3": "TensorListGetItem",
    "TensorArrayWriteV3": "TensorListSetItem",
    "TensorArrayGatherV3": "TensorListGather",
    "TensorArrayScatterV3": "TensorListScatterIntoExistingList",
}


def apply(call: Call) -> list[Fact] | None:
    """None for an op that has no rule here."""
    if call.op == "TensorArrayV3":
        return [Handle(call.name), Items(None, _length(call.inputs[0]), grows=call.attr("dynamic_size").b)]
    if call.op not in _AS_ON_A_LIST:
        return _on_list(call, call.op, call.inputs)
    handle, *inputs, flow = call.inputs
    written = _checked(handle, Handle).written
    if len(inputs) == 2:
        written[call.name] = inputs[1]
    else:  # A control edge can put a write before a read that has an older flow.
        for value in written.values():
            _checked(value, Tensor)
    if call.op == "TensorArrayScatterV3":
        inputs.reverse()
    return _on_list(call, _AS_ON_A_LIST[call.op], [_checked(flow, Items), *inputs])
