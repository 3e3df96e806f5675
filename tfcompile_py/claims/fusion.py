"""Gather elementwise ops into formulas: after a matmul, convolution or pool, or around reductions along rows."""

import heapq
import math
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress

import numpy as np

from tfcompile_py.claims.demand import Counts
from tfcompile_py.claims.operands import NARROW, fed_bytes, widened
from tfcompile_py.claims.reading import SHORTEST_ROW, Arrange, Reader, as_it_is
from tfcompile_py.ir import Block, Op, Value
from tfcompile_py.ir.dataflow import uses
from tfcompile_py.ir.view import NotAView, View
from tfcompile_py.kernels.formula import FUNCTIONS, Formula, Live, Pick, Step
from tfcompile_py.kernels.rowwise import Rowwise, common_row, identity
from tfcompile_py.passes.arithmetic import reduced_span
from tfcompile_py.passes.graph import (
    MOVING,
    Graph,
    combiner,
    has_effects,
    is_float,
    is_static,
    rearrange,
)

DTYPES = ("float32", "float64", "int32", *NARROW)  # What formulas can hold.
_WINDOWS = ("convolution", "dot_general", "reduce_window", "reduce")
_MOST_OPS = 128
_SHORTEST_REDUCED = 4
_MOST_FILLED = 1 << 12  # Elements. A larger mask gets a kernel of its own, so that the one before can skip padding.
_LEAST_WORK = 256  # Smaller formulas are left for XLA to fuse with what is around them.


def _is_defined(source: np.dtype, result: np.dtype) -> bool:
    """Whether the kernels convert every value as XLA does. It saturates a float that no integer holds."""
    return source.kind in "iu" or result.kind not in "iu"


class Fuser(Reader):
    """Works on one block. Some values are not ops of their own here, since each user makes them afresh: a select's
    predicate, and a narrow tensor that is widened."""

    def __init__(self, graph: Graph, block: Block, demand: Mapping[Value, Counts]) -> None:
        super().__init__(graph)
        self._demand = demand
        self.taken: set[Op] = set()
        self.position = {op: index for index, op in enumerate(block.ops)}
        self.users: defaultdict[Value, set[Op | None]] = defaultdict(set)  # None stands for the block's results.
        self._inputs: dict[Op, list[Value]] = {}  # Of the ops that a formula can hold.
        for value in block.results:
            self.users[value].add(None)
        for op in reversed(block.ops):
            if has_effects(op) or any(self.users[result] for result in op.results):
                if (inputs := self._elementwise_inputs(op)) is not None:
                    self._inputs[op] = [source for value in inputs for source in self.sources(value)]
                for value in self._inputs.get(op) or self._reads(op):
                    self.users[value].add(op)
        # For a value with one element a row, the length of the rows that it sums up.
        self._summarises: dict[Value, int] = {}
        for op in block.ops:
            lengths = [self._row_length(op), *(self._summarises.get(value) for value in self._inputs.get(op, ()))]
            if length := next(filter(None, lengths), None):
                self._summarises[op.result] = length

    def sources(self, value: Value) -> list[Value]:
        """The narrow or broadcast tensor that `value` only widens, shifts and scales, and the scale; or `value`."""
        scaled = self.graph.producer(value, "multiply")
        is_scaled = scaled and self.graph.array(scaled.operands[1]) is not None
        plain, *scale = scaled.operands if scaled and is_scaled else [value]
        found = widened(self.graph, plain)
        if found:
            return [found[0], *scale]
        return [plain, *scale] if self.graph.producer(plain, "broadcast_in_dim") else [value]

    def _reads(self, op: Op) -> list[Value]:
        """Integer products and all windows read a narrow first operand in place."""
        values = uses(op)
        if op.name in _WINDOWS and (found := widened(self.graph, values[0])):
            is_depthwise = op.name == "convolution" and op.attributes["feature_group_count"] == op.result.shape[-1] > 1
            if op.regions or is_depthwise or op.result.dtype == np.int32:
                return [found[0], *([fed] if (fed := fed_bytes(self.graph, op)) else values[1:])]
        return values

    def lives(self, value: Value, shape: Sequence[int]) -> tuple[Live, ...]:
        """What a kernel of this shape need not compute of the value."""
        found = []
        for axis, count in self._demand.get(value, {}).items():
            positions = View.dense(None, [value.shape[axis]]).broadcast(value.shape, [axis])
            if self.comes_before(count, self.graph.producers[value]):
                with suppress(NotAView):
                    found.append(Live(positions.reshape(shape), View.dense(count, ())))
        return tuple(found)

    def comes_before(self, value: Value, op: Op) -> bool:
        source = self.graph.producers.get(value)
        return source not in self.position or self.position[source] < self.position[op]

    def _hides_padding(self, op: Op) -> bool:
        """A kernel that took this op in would have to fill all the padding, and could not skip it."""
        return op.name == "select" and len(self._demand.get(op.operands[1], ())) > len(self._demand.get(op.result, ()))

    def is_elementwise(self, op: Op) -> bool:
        return op in self._inputs

    def is_free(self, op: Op) -> bool:
        return op in self.position and op not in self.taken and any(self.users[result] for result in op.results)

    def feeds_one_op(self, value: Value) -> bool:
        while len(users := self.users[value]) == 1:
            (user,) = users
            if user is None or user.name != "reshape":
                return user is not None
            value = user.result
        return False

    def feeds_kernels(self, value: Value) -> bool:
        """Whether XLA has no loop of its own that it could compute the value in."""
        return all(
            user is None or user in self.taken or (user.name in MOVING and self.feeds_kernels(user.result))
            for user in self.users[value]
        )

    def _elementwise_inputs(self, op: Op) -> list[Value] | None:
        if not is_static(op):
            return None
        if not all(value.dtype.name in DTYPES for value in (*op.operands[op.name == "select" :], *op.results)):
            return None
        if op.name == "select" and op.result.dtype.name in ("float32", "float64", "int32"):
            return [*self._compared(op.operands[0]), *op.operands[1:]]
        if op.name == "convert":
            rounded = self.rounded(op)
            return [rounded] if rounded else op.operands if _is_defined(op.operands[0].dtype, op.result.dtype) else None
        if found := self.table(op):
            return [found[1]]
        takes = op.name == "reshape" or (op.name in FUNCTIONS and op.result.dtype.name in FUNCTIONS[op.name].dtypes)
        return op.operands if takes else None

    def rounded(self, convert: Op) -> Value | None:
        """The float32 that is rounded to int32, if a clamp keeps it small."""
        graph = self.graph
        nearest = graph.producer(convert.operands[0], "round_nearest_even")
        upper = nearest and graph.producer(nearest.operands[0], "minimum")
        lower = upper and graph.producer(upper.operands[0], "maximum")
        if not upper or not lower or (upper.result.dtype, convert.result.dtype) != (np.float32, np.int32):
            return None
        limits = [graph.number(op.operands[1]) for op in (lower, upper)]
        return upper.result if all(limit is not None and abs(limit) < 1 << 22 for limit in limits) else None

    def table(self, op: Op) -> tuple[np.ndarray, Value] | None:
        """The 256 entries of which a gather picks one for each byte, and those bytes."""
        if op.name != "gather" or (table := self.graph.array(op.operands[0])) is None or table.shape != (256,):
            return None
        index, zero = widened(self.graph, op.operands[1]) or (op.operands[1], 0)
        by_element = index.shape == op.result.shape and not op.attributes["offset_dims"]
        plain = (
            by_element and op.attributes["index_vector_dim"] == len(index.shape) and op.attributes["start_index_map"]
        )
        return (table, index) if plain and index.dtype == np.uint8 and not zero else None

    def decider(self, predicate: Value, depth: int = 3) -> Op | None:
        """The comparison or logic that a formula does itself. It reads any other predicate from memory."""
        if compare := self.graph.producer(predicate, "compare"):
            kind = compare.operands[0].dtype.name, compare.attributes["compare_type"]
            return compare if kind in (("float32", "FLOAT"), ("float64", "FLOAT"), ("int32", "SIGNED")) else None
        logic = self.graph.producer(predicate, "and", "or", "not") if depth else None
        return logic if logic and all(self.decider(operand, depth - 1) for operand in logic.operands) else None

    def _compared(self, predicate: Value) -> list[Value]:
        if not (op := self.decider(predicate)):
            return [predicate]
        return op.operands if op.name == "compare" else [x for part in op.operands for x in self._compared(part)]

    def _row_length(self, op: Op) -> int | None:
        if op.name != "reduce" or not is_static(op) or not (name := combiner(op)):
            return None
        if not is_float(op) and op.result.dtype != np.int32:
            return None
        _, length, after = reduced_span(op) or (0, 0, 0)
        plain = after == 1 and self.graph.number(op.operands[1]) == identity(name, op.result.dtype)
        return length if plain and length >= _SHORTEST_REDUCED else None

    def epilogue(self, root: Op, arrange: Arrange, takes_masks: bool = False) -> tuple[Formula, Value]:
        """Take the longest run of ops after `root` that has one result. Returns its formula and that result."""
        members, waiting = [root], set(self.users[root.result])
        inside, best = {root.result}, 1
        while len(members) < _MOST_OPS and all(op in self._inputs and op not in self.taken for op in waiting):
            op = min(filter(None, waiting), key=self.position.__getitem__)
            if self._hides_padding(op) and not takes_masks:
                break
            if not all(value in inside or self.can_read(value, arrange) for value in self._inputs[op]):
                break
            members.append(op)
            inside.add(op.result)
            waiting.remove(op)
            if not waiting and op.name != "reshape":
                best = len(members)
            waiting |= self.users[op.result]
        members = members[:best]
        self.taken.update(members)
        result = members[-1].result
        return _FormulaWriter(self, members[1:], arrange, root.result).finish(result), result

    def formula(self, members: Sequence[Op], own: Value, arrange: Arrange) -> Formula:
        return _FormulaWriter(self, members, arrange, own).finish(members[-1].result)

    def operand_formula(self, reduction: Op, arrange: Arrange) -> Formula:
        """Take the ops that only a reduction needs, if the kernel can read all that they do."""
        operand = reduction.operands[0]
        root = self.graph.producers.get(operand)
        members = (
            self._gather(root, operand.type.size, 0)[0]
            if root and self.is_free(root) and self.users[operand] == {reduction}
            else set()
        )
        outside = {value for op in members for value in self._inputs[op]} - {op.result for op in members}
        if not all(self.can_read(value, arrange) for value in outside):
            members = set()
        self.taken.update(members)
        return _FormulaWriter(self, members, arrange).finish(operand)

    def rows(self, root: Op) -> Rowwise | None:
        """Take `root` and the ops that only it needs, if they are worth a kernel."""
        if root.name == "gather" and root not in self._inputs and root.result.dtype.name in DTYPES:
            is_worthwhile = root.result.type.size >= _LEAST_WORK and self.feeds_kernels(root.result)
            if not is_worthwhile or not self.picked(root.result, as_it_is):
                return None
            return Rowwise(_FormulaWriter(self, (), as_it_is).finish(root.result), root.result.shape)
        if root.name == "reshape" or (root not in self._inputs and not self._row_length(root)):
            return None
        size = root.result.type.size
        length = self._summarises.get(root.result)
        members, length = self._gather(root, size * (length or 1), length)
        task: Rowwise | None
        if length and any(op.name == "reduce" for op in members):
            task = self._reducing(root, members, length)
        else:
            members, _ = self._gather(root, size, 0)
            task = self._mapping(root, members)
        self.taken.update(members)
        return task if task and task.formula.inputs else None

    def _gather(self, root: Op, size: int, length: int | None) -> tuple[set[Op], int | None]:
        """Grow backwards over `size` elements. `length` is that of the rows: None if still open, 0 for no rows."""
        members: set[Op] = set()
        heap = [(-self.position[root], root)]
        queued = {root}
        while heap and len(members) < _MOST_OPS:
            _, op = heapq.heappop(heap)
            if op is not root and not self.users[op.results[0]] <= members:
                continue
            if op in self._inputs:
                sources = self._inputs[op]
            elif length and self._row_length(op) == length and op.operands[0].type.size == size:
                sources = self.sources(op.operands[0])
            elif (spread := self._spread_length(op, size)) and length in (None, spread):
                sources, length = op.operands, spread
            else:
                continue
            members.add(op)
            sources = [] if self._hides_padding(op) and op.result.type.size > _MOST_FILLED else sources
            for source in filter(None, map(self.graph.producers.get, sources)):
                if source not in queued and self.is_free(source):
                    queued.add(source)
                    heapq.heappush(heap, (-self.position[source], source))
        return members, length

    def _spread_length(self, op: Op, size: int) -> int | None:
        """The length of the rows along which a broadcast spreads the summary of each."""
        if op.name != "broadcast_in_dim" or not (length := self._summarises.get(op.operands[0])):
            return None
        runs = rearrange(View.dense(None, op.operands[0].shape), op).runs
        by_rows = View.dense(None, [size // length]).broadcast([size // length, length], [0]).runs
        return length if size % length == 0 and is_static(op) and runs == by_rows else None

    def _reducing(self, root: Op, members: set[Op], length: int) -> Rowwise:
        rows = next(op.result.type.size for op in members if op.name == "reduce")

        def arrange(view: View) -> View:
            view = view.reshape((rows, view.size // rows)).broadcast((rows, length), (0, 1))
            if not view.is_vectorizable:
                raise NotAView
            return view

        formula = _FormulaWriter(self, members, arrange, rows=(rows, length)).finish(root.result)
        return Rowwise(formula, (rows, root.result.type.size // rows))

    def _mapping(self, root: Op, members: set[Op]) -> Rowwise | None:
        if not members:
            return None
        formula = _FormulaWriter(self, members, as_it_is, read=self.in_long_rows).finish(root.result)
        worthwhile = formula.instructions * root.result.type.size >= _LEAST_WORK
        # XLA fuses the arithmetic of indices with the gathers that they serve.
        worthwhile &= any(step.dtype != np.int32 for step in formula.steps)
        long_rows = common_row(list(formula.inputs)) >= SHORTEST_ROW
        return Rowwise(formula, root.result.shape) if worthwhile and long_rows else None


class _FormulaWriter:
    def __init__(
        self,
        fuser: Fuser,
        members: Collection[Op],
        arrange: Arrange,
        own: Value | None = None,
        read: Callable[[Value], View] | None = None,
        rows: tuple[int, int] | None = None,
    ) -> None:
        self._rows = rows  # How many are reduced, and their length.
        self._fuser, self._members, self._arrange, self._own = fuser, set(members), arrange, own
        self._read = read or (lambda value: fuser.view(value, arrange))
        self._picks: list[Pick] = []
        self._steps: list[Step] = []
        self._inputs: list[View] = []
        self._known: dict[Value, int] = {}

    def finish(self, result: Value) -> Formula:
        self._step(result)
        return Formula(tuple(self._steps), tuple(self._inputs), tuple(self._picks))

    def _step(self, value: Value) -> int:
        if value not in self._known:
            op = self._member(value)
            if op and op.name in ("reshape", "broadcast_in_dim"):
                self._known[value] = self._step(op.operands[0])
            else:
                self._steps.append(self._compute(op) if op else self._leaf(value))
                self._known[value] = len(self._steps) - 1
        return self._known[value]

    def _member(self, value: Value) -> Op | None:
        op = self._fuser.graph.producers.get(value)
        afresh = self._fuser.decider(value) if value.dtype == bool else self._fuser.sources(value) != [value]
        return op if op in self._members or (afresh and value is not self._own) else None

    def _leaf(self, value: Value) -> Step:
        if value is self._own:
            return Step("own", value.dtype)
        if (number := self._fuser.graph.number(value)) is not None:
            return Step("number", value.dtype, detail=number)
        if (iota := self._fuser.graph.producer(value, "iota")) and value.dtype == np.int32:
            axis = iota.attributes["iota_dimension"]
            if (math.prod(value.shape[:axis]), *value.shape[axis:]) == self._rows:
                return Step("position", value.dtype)
        is_free = self._own is None and (op := self._fuser.graph.producers.get(value)) and self._fuser.is_free(op)
        if is_free and (picked := self._fuser.picked(value, self._arrange)):
            self._picks.append(Pick(len(self._inputs) + 1, len(self._inputs), picked.stride, picked.choices))
            self._inputs += [picked.indices, picked.first_rows]
        else:
            self._inputs.append(self._read(value))
        return Step("input", value.dtype, detail=len(self._inputs) - 1)

    def _compute(self, op: Op) -> Step:
        name, operands, dtype = op.name, op.operands, op.result.dtype
        if found := self._fuser.table(op):
            return Step("look_up", dtype, (self._step(found[1]),), found[0])
        if name == "convert" and (rounded := self._fuser.rounded(op)):
            return Step("nearest", dtype, (self._step(rounded),))
        if name == "reduce":
            return Step(name, dtype, (self._step(operands[0]),), combiner(op))
        if name == "compare":
            name = op.attributes["comparison_direction"]
        elif name in ("maximum", "minimum"):
            limit = self._fuser.graph.number(operands[1])
            if limit is not None and not math.isnan(limit):
                name = "at_least" if name == "maximum" else "at_most"
        elif name == "add" and dtype.kind == "f":
            for term, other in (operands, operands[::-1]):
                product = self._member(term)
                if product and product.name == "multiply" and self._fuser.users[term] <= {op}:
                    name, operands = "multiply_add", [*product.operands, other]
        return Step(name, dtype, tuple(self._step(operand) for operand in operands))
