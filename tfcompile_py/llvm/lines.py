"""The commonest instructions as ready text. llvmlite's own objects for them would take a third of a compile."""

import itertools

from llvmlite import ir


class Line(ir.Value):
    def __init__(self, type_: ir.Type | None, reference: str, text: str) -> None:
        self.type, self._reference, self._text = type_, reference, text

    def get_reference(self) -> str:
        return self._reference

    def __str__(self) -> str:
        return self._text


def typed(value: ir.Value) -> str:
    return f"{value.type} {value.get_reference()}"


class LineBuilder(ir.IRBuilder):
    def __init__(self, block: ir.Block) -> None:
        super().__init__(block)
        self._numbers = itertools.count()

    def line(self, type_: ir.Type | None, text: str) -> ir.Value:
        """Append an instruction; without a type, one that has no result."""
        reference = "" if type_ is None else f"%v{next(self._numbers)}"
        line = Line(type_, reference, f"{reference} = {text}" if reference else text)
        self._insert(line)
        return line
