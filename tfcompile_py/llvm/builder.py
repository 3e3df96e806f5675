"""A small language over llvmlite: typed scalars and vectors, pointers, variables, loops and branches.

Python numbers mix freely with expressions, and a scalar is spread when it meets a vector. Nothing here reassociates
floating-point arithmetic; only `multiply_add` may fuse.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache, lru_cache
from itertools import pairwise, zip_longest
from typing import Any, TypeVar

import numpy as np
from llvmlite import ir
from numpy.typing import DTypeLike

from tfcompile_py.llvm.lines import LineBuilder, typed
from tfcompile_py.target import Target

POINTER = ir.PointerType()
ADDRESS = np.dtype(object)  # Stands for a pointer where a dtype is expected.
_Item = TypeVar("_Item")
_I32 = ir.IntType(32)
_FLOATS = {"float32": ir.FloatType(), "float64": ir.DoubleType()}


@cache
def llvm_type(dtype: np.dtype, lanes: int | None = None) -> ir.Type:
    """The type in registers. Other dtypes, such as float16 or complex64, are moved as integers of their size."""
    if dtype == ADDRESS:
        return POINTER
    element = _FLOATS.get(dtype.name) or ir.IntType(1 if dtype.kind == "b" else 8 * dtype.itemsize)
    return element if lanes is None else ir.VectorType(element, lanes)


class _Splat(ir.Constant):
    """A constant vector written once rather than once a lane, which keeps the IR short."""

    def __init__(self, type_: ir.Type, element: ir.Constant) -> None:
        self.type, self.constant = type_, element

    def _get_reference(self) -> str:
        return f"splat ({self.constant})"


@lru_cache(maxsize=1 << 12)
def _number(text: str, dtype: np.dtype, lanes: int | None) -> ir.Value:
    """By its text, which tells the two zeros apart."""
    scalar = llvm_type(dtype)(float(text) if dtype.name in _FLOATS else int(text))
    return scalar if lanes is None else _Splat(llvm_type(dtype, lanes), scalar)


def _suffix(type_: ir.Type) -> str:
    if isinstance(type_, ir.VectorType):
        return f"v{type_.count}{type_.element.intrinsic_name}"
    return type_.intrinsic_name


@dataclass(frozen=True, eq=False)
class Expr:
    """A scalar (`lanes` is None) or a vector. Integer division truncates."""

    b: "Builder"
    value: ir.Value
    dtype: np.dtype
    lanes: int | None = None

    def like(self, value: ir.Value) -> "Expr":
        return Expr(self.b, value, self.dtype, self.lanes)

    def _pick(self, real: str, signed: str, unsigned: str) -> str:
        return {"f": real, "i": signed}.get(self.dtype.kind, unsigned)

    def _binary(self, name: str, left: "Number", right: "Number") -> "Expr":
        x, y = self.b.unify(left, right)
        return x.like(self.b.ir.line(x.value.type, f"{name} {typed(x.value)}, {y.value.get_reference()}"))

    def _compare(self, relation: str, other: "Number") -> "Expr":
        x, y = self.b.unify(self, other)
        real = "fcmp_unordered" if relation == "!=" else "fcmp_ordered"
        compare = getattr(self.b.ir, self._pick(real, "icmp_signed", "icmp_unsigned"))
        return Expr(self.b, compare(relation, x.value, y.value), np.dtype(bool), x.lanes)

    def _is_identity(self, other: "Number", identity: int) -> bool:
        return self.dtype.kind != "f" and isinstance(other, int) and other == identity

    def __add__(self, other: "Number") -> "Expr":
        return self if self._is_identity(other, 0) else self._binary(self._pick("fadd", "add", "add"), self, other)

    def __mul__(self, other: "Number") -> "Expr":
        return self if self._is_identity(other, 1) else self._binary(self._pick("fmul", "mul", "mul"), self, other)

    __radd__ = __add__
    __rmul__ = __mul__

    def __sub__(self, other: "Number") -> "Expr":
        return self._binary(self._pick("fsub", "sub", "sub"), self, other)

    def __rsub__(self, other: "Number") -> "Expr":
        return self._binary(self._pick("fsub", "sub", "sub"), other, self)

    def __truediv__(self, other: "Number") -> "Expr":
        return self._binary("fdiv", self, other)

    def __rtruediv__(self, other: "Number") -> "Expr":
        return self._binary("fdiv", other, self)

    def __floordiv__(self, other: "Number") -> "Expr":
        return self._binary("sdiv" if self.dtype.kind == "i" else "udiv", self, other)

    def __mod__(self, other: "Number") -> "Expr":
        return self._binary(self._pick("frem", "srem", "urem"), self, other)

    def __divmod__(self, divisor: int) -> tuple["Expr", "Expr"]:
        """Split an index, which must not be negative."""
        if divisor == 1:
            return self, self.b.constant(0, self.dtype)
        return self._binary("udiv", self, divisor), self._binary("urem", self, divisor)

    def __abs__(self) -> "Expr":
        return self.b.intrinsic("fabs", self)

    def __neg__(self) -> "Expr":
        return self.like(self.b.ir.fneg(self.value)) if self.dtype.kind == "f" else 0 - self

    def __and__(self, other: "Number") -> "Expr":
        return self._binary("and", self, other)

    def __or__(self, other: "Number") -> "Expr":
        return self._binary("or", self, other)

    def __xor__(self, other: "Number") -> "Expr":
        return self._binary("xor", self, other)

    def __invert__(self) -> "Expr":
        return self ^ (1 if self.dtype.kind == "b" else -1)

    def __lshift__(self, other: "Number") -> "Expr":
        return self._binary("shl", self, other)

    def __rshift__(self, other: "Number") -> "Expr":
        return self._binary("ashr" if self.dtype.kind == "i" else "lshr", self, other)

    def __lt__(self, other: "Number") -> "Expr":
        return self._compare("<", other)

    def __le__(self, other: "Number") -> "Expr":
        return self._compare("<=", other)

    def __gt__(self, other: "Number") -> "Expr":
        return self._compare(">", other)

    def __ge__(self, other: "Number") -> "Expr":
        return self._compare(">=", other)

    def equals(self, other: "Number") -> "Expr":
        return self._compare("==", other)

    def differs(self, other: "Number") -> "Expr":
        return self._compare("!=", other)

    def __bool__(self) -> bool:
        raise TypeError("an expression has no value until the code runs; use Builder.when or Builder.select")

    def astype(self, dtype: DTypeLike) -> "Expr":
        """Convert between integers, float32 and float64. A float must fit the integer that it becomes."""
        new = np.dtype(dtype)
        if new == self.dtype:
            return self
        if new.kind == "b":
            return self.differs(0)
        wider = new.itemsize > self.dtype.itemsize or self.dtype.kind == "b"
        if new.kind == "f":
            name = self._pick("fpext" if wider else "fptrunc", "sitofp", "uitofp")
        else:
            resize = ("sext", "zext") if wider else ("trunc", "trunc")
            name = self._pick("fptosi" if new.kind == "i" else "fptoui", *resize)
        result = Expr(self.b, getattr(self.b.ir, name)(self.value, llvm_type(new, self.lanes)), new, self.lanes)
        if name.endswith("tofp") and self.b.target.has("mve.fp"):
            # LLVM would join it with a multiplication by a power of two, into an instruction that it may not encode.
            return self.b.intrinsic("arithmetic.fence", result)
        return result

    def view(self, dtype: DTypeLike) -> "Expr":
        """The same bits as another dtype. Only a vector may change the size of its elements."""
        new = np.dtype(dtype)
        lanes = self.lanes and self.lanes * self.dtype.itemsize // new.itemsize
        type_ = llvm_type(new, lanes)
        is_same = str(type_) == str(self.value.type)
        return Expr(
            self.b,
            self.value if is_same else self.b.ir.line(type_, f"bitcast {typed(self.value)} to {type_}"),
            new,
            lanes,
        )

    def spread(self, lanes: int | None) -> "Expr":
        """A vector with this scalar in every lane."""
        if lanes == self.lanes:
            return self
        assert self.lanes is None and lanes is not None
        type_ = llvm_type(self.dtype, 1)
        single = self.b.ir.line(type_, f"insertelement {type_} undef, {typed(self.value)}, i32 0")
        return Expr(self.b, single, self.dtype, 1).shuffle([0] * lanes)

    def shuffle(self, picks: Sequence[int], other: "Expr | None" = None) -> "Expr":
        """Pick lanes from this vector followed by `other`."""
        mask = f"<{', '.join(f'i32 {pick}' for pick in picks)}>" if any(picks) else "zeroinitializer"
        second = self if other is None else other
        text = f"shufflevector {typed(self.value)}, {typed(second.value)}, <{len(picks)} x i32> {mask}"
        return Expr(self.b, self.b.ir.line(llvm_type(self.dtype, len(picks)), text), self.dtype, len(picks))

    def any(self) -> "Expr":
        """Whether some lane of a mask is set."""
        bits = self.b.ir.bitcast(self.value, ir.IntType(self.lanes or 1))
        return Expr(self.b, self.b.ir.icmp_unsigned("!=", bits, bits.type(0)), self.dtype)

    def lane(self, index: int) -> "Expr":
        return Expr(self.b, self.b.ir.extract_element(self.value, _I32(index)), self.dtype)


Number = Expr | int | float
Index = Expr | int


@dataclass(frozen=True, eq=False)
class Pointer:
    """An address of elements of one dtype; offsets count elements, and only element alignment is assumed."""

    b: "Builder"
    value: ir.Value
    dtype: np.dtype

    @property
    def _stored(self) -> np.dtype:
        return np.dtype(np.uint8) if self.dtype.kind == "b" else self.dtype

    @property
    def _alignment(self) -> int:
        return self.b.target.pointer_bytes if self.dtype == ADDRESS else self.dtype.alignment

    def _is_masked(self, count: int) -> bool:
        """Whether a mask beats narrower accesses for part of a vector."""
        has_masks = self.b.target.has_masked_memory and self.dtype.char in "fd"
        return self.dtype.kind == "b" or (has_masks and count.bit_count() > 1)

    def __add__(self, offset: Index) -> "Pointer":
        if isinstance(offset, int) and offset == 0:
            return self
        distance = (
            typed(offset.astype(self.b.index_dtype).value)
            if isinstance(offset, Expr)
            else f"{llvm_type(self.b.index_dtype)} {offset}"
        )
        text = f"getelementptr {llvm_type(self._stored)}, ptr {self.value.get_reference()}, {distance}"
        return Pointer(self.b, self.b.ir.line(POINTER, text), self.dtype)

    def view(self, dtype: DTypeLike) -> "Pointer":
        return Pointer(self.b, self.value, np.dtype(dtype))

    def unless(self, condition: Expr, other: "Pointer") -> "Pointer":
        return Pointer(self.b, self.b.ir.select(condition.value, other.value, self.value), self.dtype)

    def __getitem__(self, offset: Index) -> Expr:
        return (self + offset).load()

    def __setitem__(self, offset: Index, value: Number) -> None:
        (self + offset).store(value if isinstance(value, Expr) else self.b.constant(value, self.dtype))

    def load(self, lanes: int | None = None, count: int | None = None) -> Expr:
        """Load a scalar or a vector. With `count`, only that many lanes are read and the others are zero."""
        type_ = llvm_type(self._stored, lanes)
        if lanes is None or count is None or count >= lanes:
            value = self.b.ir.line(type_, f"load {type_}, ptr {self.value.get_reference()}, align {self._alignment}")
        elif not self._is_masked(count):
            zeros = self.b.constant(0, self._stored, count)
            return self.load(count).shuffle([min(lane, count) for lane in range(lanes)], zeros)
        else:
            value = self.load_where(self.b.first_lanes(count, lanes)).value
        loaded = Expr(self.b, value, self._stored, lanes)
        return loaded.differs(0) if self.dtype.kind == "b" else loaded

    def load_where(self, mask: Expr) -> Expr:
        """The stored elements of the lanes that `mask` picks; the others are zero, and are not read."""
        type_ = llvm_type(self._stored, mask.lanes)
        arguments = [self.value, _I32(self._alignment), mask.value, type_(None)]
        value = self.b.call(f"llvm.masked.load.{_suffix(type_)}.p0", type_, arguments)
        return Expr(self.b, value, self._stored, mask.lanes)

    def gather(self, offsets: Expr) -> Expr:
        """The numbers at a vector of offsets."""
        b, lanes, type_ = self.b, offsets.lanes, llvm_type(self.dtype, offsets.lanes)
        addresses = b.ir.gep(self.value, [offsets.value], source_etype=llvm_type(self.dtype))
        addresses.type = ir.VectorType(POINTER, lanes)
        arguments = [addresses, _I32(self._alignment), b.constant(True, bool, lanes).value, type_(None)]
        return Expr(b, b.call(f"llvm.masked.gather.{_suffix(type_)}.v{lanes}p0", type_, arguments), self.dtype, lanes)

    def store(self, value: Expr, count: int | None = None) -> None:
        """Store a scalar or a vector; with `count`, only that many lanes."""
        if value.dtype.kind == "b":
            value = value.astype(np.uint8)
        if value.lanes is None or count is None or count >= value.lanes:
            self.b.ir.line(
                None, f"store {typed(value.value)}, ptr {self.value.get_reference()}, align {self._alignment}"
            )
        elif not self._is_masked(count):
            self.store(value.shuffle(range(count)))
        else:
            arguments = [value.value, self.value, _I32(self._alignment), self.b.first_lanes(count, value.lanes).value]
            self.b.call(f"llvm.masked.store.{_suffix(value.value.type)}.p0", ir.VoidType(), arguments)

    def prefetch(self, level: int = 1) -> None:
        """Ask for the cache line here in cache `level`. Any address will do: a prefetch never faults."""
        self.b.call("llvm.prefetch.p0", ir.VoidType(), [self.value, _I32(0), _I32(4 - level), _I32(1)])


class Mutable:
    """A local variable, which LLVM keeps in a register."""

    def __init__(self, initial: Expr) -> None:
        self._initial = initial
        self._slot = initial.b.allocate(initial.value.type)
        self.set(initial)

    def get(self) -> Expr:
        type_ = self._initial.value.type
        return self._initial.like(self._initial.b.ir.line(type_, f"load {type_}, ptr {self._slot.get_reference()}"))

    def set(self, value: Number) -> None:
        b = self._initial.b
        b.ir.line(None, f"store {typed(b.unify(value, self._initial)[0].value)}, ptr {self._slot.get_reference()}")


class Builder:
    """Writes the body of one function. `ir` is llvmlite's builder, for what this class does not cover."""

    def __init__(self, function: ir.Function, target: Target) -> None:
        self.function = function
        self.target = target
        self.index_dtype = np.dtype(f"int{8 * target.pointer_bytes}")
        self._prologue = ir.IRBuilder(function.append_basic_block())
        self.ir = LineBuilder(function.append_basic_block())
        self._prologue.position_before(self._prologue.branch(self.ir.block))

    def allocate(self, type_: ir.Type, count: int | None = None) -> ir.Value:
        """Reserve stack memory once, however deep in loops the request is."""
        slot = self._prologue.alloca(type_, count)
        slot.type = POINTER
        return slot

    def constant(self, value: Any, dtype: DTypeLike, lanes: int | None = None) -> Expr:
        """A number in every lane, or a sequence with one number a lane."""
        dtype = np.dtype(dtype)
        cast = float if dtype.char in "fd" else int
        if isinstance(value, Sequence):
            return Expr(self, llvm_type(dtype, len(value))([cast(v) for v in value]), dtype, len(value))
        return Expr(self, _number(repr(cast(value)), dtype, lanes), dtype, lanes)

    def index(self, value: Index) -> Expr:
        return value.astype(self.index_dtype) if isinstance(value, Expr) else self.constant(value, self.index_dtype)

    def vector(self, scalars: Sequence[Expr]) -> Expr:
        vector = self.constant(0, scalars[0].dtype, len(scalars))
        for lane, scalar in enumerate(scalars):
            vector = vector.like(self.ir.insert_element(vector.value, scalar.value, _I32(lane)))
        return vector

    def first_lanes(self, count: int, lanes: int) -> Expr:
        return self.constant([lane < count for lane in range(lanes)], bool)

    def unify(self, *values: Number) -> list[Expr]:
        """Give numbers and scalars the dtype and lanes of the expressions among them; plain ints become indices."""
        known = [value for value in values if isinstance(value, Expr)]
        dtype = known[0].dtype if known else self.index_dtype
        lanes = next((value.lanes for value in known if value.lanes), None)
        return [v.spread(lanes) if isinstance(v, Expr) else self.constant(v, dtype, lanes) for v in values]

    def variable(self, initial: Number) -> Mutable:
        return Mutable(self.unify(initial)[0])

    def call(self, name: str, returns: ir.Type, arguments: Sequence[ir.Value]) -> ir.Value:
        """Call a function by name, declaring it if need be."""
        module = self.function.module
        callee = module.globals.get(name)
        if callee is None:
            callee = ir.Function(module, ir.FunctionType(returns, [argument.type for argument in arguments]), name)
        if not name.startswith("llvm."):
            return self.ir.call(callee, arguments)
        text = f"call {returns} {callee.get_reference()}({', '.join(map(typed, arguments))})"
        return self.ir.line(None if isinstance(returns, ir.VoidType) else returns, text)

    def intrinsic(self, name: str, *values: Number) -> Expr:
        """An elementwise LLVM intrinsic, such as "sqrt" or "fabs"."""
        unified = self.unify(*values)
        type_ = unified[0].value.type
        return unified[0].like(self.call(f"llvm.{name}.{_suffix(type_)}", type_, [x.value for x in unified]))

    def multiply_add(self, x: Number, y: Number, addend: Number) -> Expr:
        x, y, addend = self.unify(x, y, addend)
        return self.intrinsic("fmuladd", x, y, addend) if x.dtype.kind == "f" else x * y + addend

    def select(self, condition: Expr, if_true: Number, if_false: Number) -> Expr:
        x, y = self.unify(if_true, if_false)
        lanes = x.lanes or condition.lanes
        x, y = x.spread(lanes), y.spread(lanes)
        return x.like(
            self.ir.line(x.value.type, f"select {typed(condition.value)}, {typed(x.value)}, {typed(y.value)}")
        )

    def minimum(self, x: Number, limit: Number) -> Expr:
        """The smaller one; `x` if either is NaN."""
        x, limit = self.unify(x, limit)
        return self.select(limit < x, limit, x)

    def maximum(self, x: Number, limit: Number) -> Expr:
        """The larger one; `x` if either is NaN."""
        x, limit = self.unify(x, limit)
        return self.select(limit > x, limit, x)

    def copy(self, destination: Pointer, source: Pointer, nbytes: Index) -> None:
        size = self.index(nbytes).value
        arguments = [destination.value, source.value, size, ir.IntType(1)(0)]
        self.call(f"llvm.memcpy.p0.p0.{_suffix(size.type)}", ir.VoidType(), arguments)

    def clear(self, destination: Pointer, nbytes: Index, byte: int = 0) -> None:
        size = self.index(nbytes).value
        arguments = [destination.value, ir.IntType(8)(byte), size, ir.IntType(1)(0)]
        self.call(f"llvm.memset.p0.{_suffix(size.type)}", ir.VoidType(), arguments)

    @contextmanager
    def loop(self, stop: Index, *, start: Index = 0, step: Index = 1) -> Iterator[Expr]:
        """Count from `start` while below `stop`."""
        if isinstance(start, int) and isinstance(stop, int) and isinstance(step, int) and start < stop <= start + step:
            yield self.index(start)
            return
        first, limit, stride = self.index(start), self.index(stop), self.index(step)
        before, body, after = self.ir.block, self.function.append_basic_block(), self.function.append_basic_block()
        self.ir.cbranch((first < limit).value, body, after)
        self.ir.position_at_end(body)
        counter = self.ir.phi(first.value.type)
        counter.add_incoming(first.value, before)
        yield first.like(counter)
        following = first.like(self.ir.add(counter, stride.value, flags=["nsw"]))
        counter.add_incoming(following.value, self.ir.block)
        self.ir.cbranch((following < limit).value, body, after)
        self.ir.position_at_end(after)

    @contextmanager
    def repeat(self) -> Iterator["Exit"]:
        """Loop until the body leaves through the object that it is given."""
        body, after = self.function.append_basic_block(), self.function.append_basic_block()
        self.ir.branch(body)
        self.ir.position_at_end(body)
        yield Exit(self, after)
        self.ir.branch(body)
        self.ir.position_at_end(after)

    @contextmanager
    def when(self, condition: Expr) -> Iterator[None]:
        with self.ir.if_then(condition.value):
            yield

    @contextmanager
    def either(self, condition: Expr) -> Iterator[Any]:
        """Yield two context managers, for the code when `condition` holds and when it does not."""
        with self.ir.if_else(condition.value) as branches:
            yield branches

    def woven(self, items: Sequence[_Item], together: int) -> Iterator[_Item]:
        """Yield the items, and interleave the instructions written for each `together` of them.

        A core looks only so far ahead, and waits on one long chain of arithmetic unless others run beside it.
        The code for an item must not read what the code for another makes or stores. If it branches, it stays apart.
        """
        for first in range(0, len(items), together):
            block = self.ir.block
            marks = [len(block.instructions)]
            for item in items[first : first + together]:
                yield item
                marks.append(len(block.instructions))
            if self.ir.block is not block:
                continue
            strands = [block.instructions[start:end] for start, end in pairwise(marks)]
            turns = zip_longest(*strands)
            block.instructions[marks[0] :] = [each for turn in turns for each in turn if each is not None]


@dataclass(frozen=True)
class Exit:
    b: Builder
    after: ir.Block

    def unless(self, condition: Expr) -> None:
        rest = self.b.function.append_basic_block()
        self.b.ir.cbranch(condition.value, rest, self.after)
        self.b.ir.position_at_end(rest)
