"""Loops, branches and resource variables."""

from collections.abc import Sequence

import numpy as np

from tfcompile_py.frontends.tflite.builder import Builder
from tfcompile_py.frontends.tflite.node import Item, Node, NotStatic, State, require
from tfcompile_py.frontends.tflite.ops.rules import lowers
from tfcompile_py.frontends.tflite.variables import handle_name
from tfcompile_py.ir import Block, Value


def _arguments(n: Node) -> list[Item]:
    return [item for item in n.items if item is not None]


def values_of(items: Sequence[Item]) -> list[Value]:
    values = [item for item in items if isinstance(item, Value)]
    if len(values) < len(items):
        raise NotStatic("a shape or a resource that passes through it depends on data")
    return values


def _truth(w: Builder, items: Sequence[Item]) -> Value:
    (value,) = values_of(items)
    require(value.dtype == bool, "its condition is not a boolean")
    return w.reshape(value, ())


@lowers("VAR_HANDLE")
def var_handle(n: Node) -> str:
    return handle_name(n.operator)


@lowers("READ_VARIABLE")
def read_variable(n: Node) -> Value:
    name = n.items[0]
    require(name in n.state, "its variable has no value")
    return n.state[str(name)]


@lowers("ASSIGN_VARIABLE", data=1)
def assign_variable(n: Node) -> list[Value]:
    name, value = n.items[0], n.stored(1)
    require(isinstance(name, str), "its first input is not a variable")
    if (before := n.state.get(str(name), value)).type != value.type:
        raise NotStatic(f"it changes variable '{name}' from {before.type} to {value.type}")
    n.state[str(name)] = value
    return []


@lowers("CALL_ONCE")
def call_once(n: Node) -> list[Value]:
    """Its subgraph gives the variables their first values, and is run when compiling."""
    return []


@lowers("STABLEHLO_COMPOSITE")
def composite(n: Node) -> list[Item]:
    (decomposition,) = n.operator.calls
    return n.call(n.w, decomposition, _arguments(n), n.state)


@lowers("IF")
def if_(n: Node) -> list[Item] | list[Value]:
    w, (then, otherwise), arguments = n.w, n.operator.calls, _arguments(n)[1:]
    condition = _truth(w, [n.stored(0)])
    if (known := w.known(condition)) is not None:
        return n.call(w, then if known else otherwise, arguments, n.state)
    states = {index: dict(n.state) for index in (otherwise, then)}

    def branch(index: int) -> Block:
        return w.region([], lambda inner: values_of(n.call(inner, index, arguments, states[index])))

    written = list({index: branch(index) for index in states}.items())
    changed = [name for name, value in n.state.items() if any(state[name] is not value for state in states.values())]
    for index, block in written:
        block.results += [states[index][name] for name in changed]
    if len({tuple(value.shape for value in block.results) for _, block in written}) > 1:
        raise NotStatic("its branches give results of different shapes")
    results = w.results("case", w.convert(condition, np.int32), regions=[block for _, block in written])
    count = len(results) - len(changed)
    n.state.update(zip(changed, results[count:], strict=True))
    return results[:count]


@lowers("WHILE")
def while_(n: Node) -> list[Item]:
    try:
        return _loop(n)
    except NotStatic as obstacle:
        return _unroll(n, obstacle)


def _loop(n: Node) -> list[Item]:
    """What the body hands on unchanged, such as weights and sizes, stays outside, where it may be known."""
    (condition, body), start = n.operator.calls, _arguments(n)
    ends = zip(n.subgraphs[body].inputs, n.subgraphs[body].outputs, start, strict=True)
    carried = [position for position, (first, last, _) in enumerate(ends) if first is not last]
    names = list(n.state)

    def unpack(values: Sequence[Value]) -> tuple[list[Item], State]:
        current = dict(zip(carried, values, strict=False))
        items = [current.get(position, item) for position, item in enumerate(start)]
        return items, dict(zip(names, values[len(carried) :], strict=True))

    def pack(items: Sequence[Item], state: State) -> list[Value]:
        return [*values_of([items[position] for position in carried]), *(state[name] for name in names)]

    def goes_on(w: Builder, *values: Value) -> Value:
        items, state = unpack(values)
        truth = _truth(w, n.call(w, condition, items, state))
        if pack(items, state) != list(values):
            raise NotStatic("its condition writes a variable")
        return truth

    def step(w: Builder, *values: Value) -> list[Value]:
        items, state = unpack(values)
        following = pack(n.call(w, body, items, state), state)
        if [value.shape for value in following] != [value.shape for value in values]:
            raise NotStatic("a shape changes from one iteration to the next")
        return following

    items, state = unpack(n.w.loop(pack(start, n.state), goes_on, step))
    n.state.update(state)
    return items


def _unroll(n: Node, obstacle: NotStatic) -> list[Item]:
    """With the counter known in each iteration, the shapes that follow from it are known too."""
    (condition, body), items = n.operator.calls, _arguments(n)
    while goes_on := n.w.known(_truth(n.w, n.call(n.w, condition, items, n.state))):
        items = n.call(n.w, body, items, n.state)
    if goes_on is None:
        raise obstacle
    return items
