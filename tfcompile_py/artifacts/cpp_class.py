"""Render a C++ class with the members of upstream tfcompile's, around the entry point of abi.py."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from tfcompile_py.abi import Routine
from tfcompile_py.artifacts import c_names
from tfcompile_py.artifacts.artifact import Artifact
from tfcompile_py.artifacts.header import template
from tfcompile_py.errors import ConfigError
from tfcompile_py.ir.signature import Port, Variable

_KEYWORDS = """
    alignas alignof and and_eq asm auto bitand bitor bool break case catch char char8_t char16_t char32_t class
    co_await co_return co_yield compl concept const const_cast consteval constexpr constinit continue decltype default
    delete do double dynamic_cast else enum explicit export extern false float for friend goto if inline int long
    mutable namespace new noexcept not not_eq nullptr operator or or_eq private protected public register
    reinterpret_cast requires return short signed sizeof static static_assert static_cast struct switch template this
    thread_local throw true try typedef typeid typename union unsigned using virtual void volatile wchar_t while xor
    xor_eq
"""
_CLASS_MEMBERS = ("AllocMode", "ArgSize", "Run", "StaticData", "kNumArgs", "kNumResults", "kNumVariables")
_INHERITED_BY_INDEX = ("arg_data", "arg_size", "result_data", "result_size")


@dataclass(frozen=True)
class _Accessors:
    """The members that reach one buffer under one name."""

    tensor: Port | Variable
    role: str  # "arg", "result" or "var".
    index: int  # Among the arguments, which include the variables, or among the results.
    stem: str

    @property
    def type(self) -> str:
        plain = c_names.c_type(self.tensor.dtype)
        return f"std::complex<{plain}>" if self.tensor.dtype.kind == "c" else plain

    @property
    def readonly(self) -> bool:
        return isinstance(self.tensor, Variable) and self.tensor.readonly

    @property
    def bounded(self) -> tuple[int, ...]:
        return self.tensor.bounded if isinstance(self.tensor, Port) else ()

    @property
    def rank(self) -> int:
        """How many indices an element takes."""
        return 0 if self.tensor.shape == (1,) else len(self.tensor.shape)

    @property
    def offset(self) -> str:
        """An element's position, from its indices. A bounded result is dense in its true shape."""
        text = "dim0" if self.rank else "0"
        for axis in range(1, self.rank):
            size = (
                f"static_cast<size_t>({self.stem}_shape()[{axis}])" if axis in self.bounded else self.tensor.shape[axis]
            )
            text = f"{text if axis == 1 else f'({text})'} * {size} + dim{axis}"
        return text

    @property
    def members(self) -> list[str]:
        return [f"{self.stem}_{suffix}" for suffix in ("data", "size", "count", *(["shape"] if self.bounded else []))]


@dataclass(frozen=True)
class _Class:
    name: str
    member: str  # Its name within the class that holds all the routines, if there are several.
    routine: Routine
    accessors: list[_Accessors]

    def has_elements(self, accessors: _Accessors) -> bool:
        """A feed called "x_size" cannot have `arg_x_size()` if one is called "x"; `argN(...)` still reaches it."""
        hides_inherited = accessors.stem in _INHERITED_BY_INDEX and accessors.rank == 1
        return not hides_inherited and not any(accessors.stem in other.members for other in self.accessors)


def split_class_name(text: str) -> list[str]:
    """Return the namespaces of "a::b::Name", then the name."""
    parts = text.removeprefix("::").split("::")
    for part in parts:
        if not c_names.is_identifier(part) or part in _KEYWORDS.split():
            problem = "a C++ keyword" if c_names.is_identifier(part) else "not an identifier"
            raise ConfigError(f"--cpp_class {text!r}: {part!r} is {problem}; write a name such as app::Model")
    if parts[-1] in _CLASS_MEMBERS:
        raise ConfigError(f"--cpp_class {text!r}: the class has a member called {parts[-1]}; choose another name")
    return parts


def _stems(names: Sequence[str]) -> list[str]:
    """An identifier is kept exactly, as upstream keeps it; any other name gives way to it."""
    taken = set(filter(c_names.is_identifier, names))
    stems = []
    for name, stem in zip(names, c_names.unique_identifiers(names), strict=True):
        while not c_names.is_identifier(name) and stem in taken:
            stem += "_2"
        stems.append(name if c_names.is_identifier(name) else stem)
        taken.add(stems[-1])
    return stems


def _accessors(routine: Routine) -> list[_Accessors]:
    signature, found = routine.signature, []
    for role, ports in ("arg", signature.feeds), ("result", signature.fetches):
        for index, (port, stem) in enumerate(zip(ports, _stems([port.name for port in ports]), strict=True)):
            found.append(_Accessors(port, role, index, f"{role}{index}"))
            if port.named:
                found.append(_Accessors(port, role, index, f"{role}_{stem}"))
    stems = _stems([variable.name for variable in signature.variables])
    for index, (variable, stem) in enumerate(zip(signature.variables, stems, strict=True), len(signature.feeds)):
        if not variable.history:
            found.append(_Accessors(variable, "var", index, f"var_{stem}"))
    return found


def render_class(artifact: Artifact, class_name: str, name_tables: bool) -> str:
    """With several routines, each has a class, and the named class holds one of each."""
    *namespaces, name = split_class_name(class_name)
    layout, classes = artifact.layout, []
    for routine in layout.routines:
        member = routine.symbol.removeprefix(f"{layout.prefix}_")
        suffix = member.removeprefix("run") if len(layout.routines) > 1 else ""
        classes.append(_Class(name + suffix, member, routine, _accessors(routine)))
    return template("class.h.j2").render(
        layout=layout,
        namespaces=namespaces,
        name=name,
        classes=classes,
        name_tables=name_tables,
        has_state=bool(layout.variable_offsets) or layout.random_offset is not None,
        has_complex=any(each.tensor.dtype.kind == "c" for class_ in classes for each in class_.accessors),
        row_count=lambda tensor: abs(math.prod(tensor.shape)),
    )
