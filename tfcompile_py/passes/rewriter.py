"""Apply a table of local rules until nothing changes, merging equal ops and dropping dead ones on the way.

A rule is given an editor and an op whose operands are already simplified. It returns None, or writes new ops and
returns what replaces the op's results. Rules never see bounded shapes, nor the ops of scalar regions.
"""

from collections import ChainMap, Counter, defaultdict, deque
from collections.abc import Callable, Collection, Hashable, Sequence
from dataclasses import replace

from tfcompile_py.ir import Block, Op, Value
from tfcompile_py.ir.dataflow import SMALL_CONSTANT, needed_ops
from tfcompile_py.ir.writer import Writer
from tfcompile_py.passes.graph import CONTROL_FLOW, Graph, distinct, has_effects, is_static

Rule = Callable[["Editor", Op], Value | Sequence[Value] | None]
ANY = "any static op"
EMPTY = "any op with an empty operand or result"
_RULES: defaultdict[str, list[Rule]] = defaultdict(list)
_MOST_ROUNDS = 12


def rewrites(*names: str) -> Callable[[Rule], Rule]:
    def register(rule: Rule) -> Rule:
        for name in names:
            _RULES[name].append(rule)
        return rule

    return register


def simplify(body: Block, without: Collection[Rule] = ()) -> Block:
    editor = Editor(_copy(body), without)
    for _ in range(_MOST_ROUNDS):
        if not editor.sweep():
            break
    return editor.body


def _copy(block: Block) -> Block:
    ops = [replace(op, regions=[_copy(region) for region in op.regions]) for op in block.ops]
    return Block(block.arguments, ops, block.results)


def _identity(op: Op) -> Hashable:
    """Equal for ops that must give equal results."""
    if op.name == "constant":
        array = op.attributes["value"]
        stored = distinct(array)
        place = stored.tobytes() if stored.size <= SMALL_CONSTANT else (array.ctypes.data, array.strides)
        return op.result.type, stored.shape, place
    regions = tuple(_region_identity(region) for region in op.regions)
    return op.name, tuple(op.operands), tuple(r.type for r in op.results), repr(sorted(op.attributes.items())), regions


def _region_identity(region: Block) -> Hashable:
    if len(region.ops) != 1 or region.ops[0].operands != region.arguments or region.ops[0].results != region.results:
        return region
    return region.ops[0].name, repr(region.ops[0].attributes), tuple(region.ops[0].regions)


class Editor(Graph, Writer):
    """Keeps exact counts of uses while ops come and go, so that a rule can tell whether it has a producer to itself."""

    def __init__(self, body: Block, without: Collection[Rule] = ()) -> None:
        Graph.__init__(self)
        Writer.__init__(self, [])
        self.body, self._without = body, without
        self.uses: Counter[Value] = Counter(body.results)
        self._live: set[Op] = set()
        self._substitutes: dict[Value, Value] = {}
        self._changed = False
        for op in body.ops:
            self._admit(op)

    def sole(self, value: Value, *names: str) -> Op | None:
        """The producer of a value that nothing else uses."""
        return self.producer(value, *names) if self.uses[value] == 1 else None

    def again(self, op: Op, *operands: Value, shape: Sequence[int] | None = None, **changes: object) -> Value:
        """Write `op` again with other operands, and perhaps another shape and attributes."""
        shape = op.result.shape if shape is None else shape
        attributes = op.attributes | changes
        value = self.op(op.name, *operands, shape=shape, dtype=op.result.dtype, regions=op.regions, **attributes)
        self.ops[-1].location = op.location
        return value

    def for_each_element(self, region: Block, wanted: Value, tensors: Sequence[Value]) -> Value:
        """Write the elementwise ops behind a scalar of a region, with tensors in place of its first arguments."""
        whole, shape = dict(zip(region.arguments, tensors, strict=False)), tensors[0].shape
        for op in needed_ops(region.ops, [wanted]):
            if op.name == "constant":
                whole[op.result] = self.constant(op.attributes["value"], shape=shape)
            else:
                whole[op.result] = self.again(op, *(whole[operand] for operand in op.operands), shape=shape)
        return whole[wanted]

    def reshape(self, operand: Value, shape: Sequence[int]) -> Value:
        return self.op("reshape", operand, shape=shape)

    def substitute(self, old: Value, new: Value) -> None:
        new = self._current(new)
        self._substitutes[old] = new
        self.uses[new] += self.uses.pop(old, 0)

    def sweep(self) -> bool:
        self._changed = False
        self._visit(self.body, ChainMap())
        self._drop_dead(self.body)
        return self._changed

    def _current(self, value: Value) -> Value:
        while value in self._substitutes:
            value = self._substitutes[value]
        return value

    def _reads(self, op: Op) -> list[Value]:
        return [self._current(v) for v in (*op.operands, *(v for region in op.regions for v in region.results))]

    def _admit(self, op: Op) -> None:
        if op not in self._live:
            self._live.add(op)
            self.producers.update(dict.fromkeys(op.results, op))
            self.uses.update(self._reads(op))
            for region in op.regions:
                for inner in region.ops:
                    self._admit(inner)

    def _is_unused(self, op: Op) -> bool:
        return not any(self.uses[result] for result in op.results) and not has_effects(op)

    def _retire(self, op: Op) -> None:
        self._changed = True
        doomed = [op]
        while doomed:
            op = doomed.pop()
            self._live.remove(op)
            for value in self._reads(op):
                self.uses[value] -= 1
                source = self.producers.get(value)
                if source in self._live and source not in doomed and self._is_unused(source):
                    doomed.append(source)
            for result in op.results:
                del self.producers[result]  # Lets go of weights that have been folded into others.

    def _drop_dead(self, block: Block) -> None:
        block.ops = [op for op in block.ops if op in self._live]
        for op in block.ops:
            for region in op.regions:
                self._drop_dead(region)

    def _visit(self, block: Block, seen: ChainMap[Hashable, Op] | None) -> None:
        pending, kept = deque(block.ops), []
        while pending:
            op = pending.popleft()
            if op not in self._live:
                continue
            op.operands = [self._current(value) for value in op.operands]
            for region in op.regions:
                self._visit(region, seen.new_child() if seen is not None and op.name in CONTROL_FLOW else None)
            if self._is_unused(op):
                self._retire(op)
            elif seen is not None and (replacements := self._rewrite(op, seen)) is not None:
                for new in self.ops:
                    self._admit(new)
                for old, value in zip(op.results, replacements, strict=True):
                    assert old.type == value.type, (op.name, old.type, value.type)
                    self.substitute(old, value)
                self._retire(op)
                pending.extendleft(reversed(self.ops))
            else:
                kept.append(op)
        block.ops = [op for op in kept if op in self._live]
        block.results = [self._current(value) for value in block.results]

    def _rewrite(self, op: Op, seen: ChainMap[Hashable, Op]) -> Sequence[Value] | None:
        if any(value.type.bounded for value in (*op.operands, *op.results)):
            return None
        self.location = op.location
        for rule in (*_RULES[ANY], *_RULES[op.name]) if is_static(op) else _RULES[EMPTY]:
            self.ops = []
            if rule not in self._without and (found := rule(self, op)) is not None:
                return [found] if isinstance(found, Value) else found
        self.ops = []
        if has_effects(op):
            return None
        key = _identity(op)
        twin = seen.get(key)
        if twin in self._live and twin is not op:
            return twin.results
        seen[key] = op
        return None
