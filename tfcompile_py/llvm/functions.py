"""Define and call LLVM functions whose parameters are `Builder` values."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
from llvmlite import ir
from numpy.typing import DTypeLike

from tfcompile_py.llvm.builder import ADDRESS, POINTER, Builder, Expr, Pointer, llvm_type
from tfcompile_py.llvm.machine import WEIGHTS
from tfcompile_py.target import Target

BYTE = np.dtype(np.uint8)


@contextmanager
def define(
    module: ir.Module,
    target: Target,
    name: str,
    parameters: Sequence[DTypeLike],
    *,
    returns: DTypeLike | None = None,
    inline: bool = False,
    internal: bool = False,
) -> Iterator[tuple[Builder, list[Any]]]:
    """Yield a builder and the arguments; an ADDRESS arrives as a Pointer to bytes. A void function returns itself."""
    dtypes = [np.dtype(parameter) for parameter in parameters]
    result = ir.VoidType() if returns is None else llvm_type(np.dtype(returns))
    function = ir.Function(module, ir.FunctionType(result, [llvm_type(dtype) for dtype in dtypes]), name)
    if inline:
        function.attributes.add("alwaysinline")
    if internal:
        function.linkage = "internal"
    b = Builder(function, target)
    pairs = zip(function.args, dtypes, strict=True)
    yield b, [Pointer(b, value, BYTE) if dtype == ADDRESS else Expr(b, value, dtype) for value, dtype in pairs]
    if returns is None:
        b.ir.ret_void()


def call(b: Builder, name: str, *arguments: Expr | Pointer) -> None:
    b.call(name, ir.VoidType(), [argument.value for argument in arguments])


def call_for(b: Builder, returns: DTypeLike, name: str, *arguments: Expr | Pointer) -> Expr:
    dtype = np.dtype(returns)
    return Expr(b, b.call(name, llvm_type(dtype), [argument.value for argument in arguments]), dtype)


def null(b: Builder) -> Pointer:
    return Pointer(b, POINTER(None), BYTE)


def address_of(b: Builder, value: ir.GlobalValue, dtype: DTypeLike = BYTE) -> Pointer:
    return Pointer(b, ir.FormattedConstant(POINTER, value.get_reference()), np.dtype(dtype))


def weights_at(b: Builder, offset: int) -> Pointer:
    module = b.function.module
    if WEIGHTS not in module.globals:
        declaration = ir.GlobalVariable(module, ir.ArrayType(llvm_type(BYTE), 0), WEIGHTS)
        declaration.global_constant = True
    return address_of(b, module.globals[WEIGHTS]) + offset


def pointer_array(b: Builder, pointers: Sequence[Pointer]) -> Pointer:
    """The pointers, stored side by side on the stack."""
    array = Pointer(b, b.allocate(POINTER, max(len(pointers), 1)), ADDRESS)
    for index, pointer in enumerate(pointers):
        array[index] = Expr(b, pointer.value, ADDRESS)
    return array


def pointer_at(array: Pointer, index: int) -> Pointer:
    return Pointer(array.b, array.view(ADDRESS)[index].value, BYTE)


def round_up(pointer: Pointer, alignment: int) -> Pointer:
    b = pointer.b
    number = Expr(b, b.ir.ptrtoint(pointer.value, llvm_type(b.index_dtype)), b.index_dtype)
    return pointer + (-number & alignment - 1)


def each_case(b: Builder, selector: Expr, count: int) -> Iterator[int]:
    """Yield each number below `count` with the builder in its case. The last case also takes all other values."""
    cases = [b.function.append_basic_block() for _ in range(count)]
    after = b.function.append_basic_block()
    switch = b.ir.switch(selector.value, cases[-1])
    for number, block in enumerate(cases):
        if number < count - 1:
            switch.add_case(number, block)
        b.ir.position_at_end(block)
        yield number
        b.ir.branch(after)
    b.ir.position_at_end(after)


def lane_by_lane(intrinsic: str, *arguments: Expr) -> Expr:
    """What the C library computes for each lane. It is a function of its own, since its calls take code and stack."""
    first, module = arguments[0], arguments[0].b.function.module
    name, type_ = f"tfcompile.{intrinsic}.{first.dtype}.{first.lanes}", first.value.type
    if name not in module.globals:
        function = ir.Function(module, ir.FunctionType(type_, [type_] * len(arguments)), name)
        function.linkage, b = "internal", Builder(function, first.b.target)
        b.ir.ret(b.intrinsic(intrinsic, *(Expr(b, value, first.dtype, first.lanes) for value in function.args)).value)
    return first.like(first.b.call(name, type_, [argument.value for argument in arguments]))
