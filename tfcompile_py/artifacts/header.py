"""Render the C header: typed inline functions around the entry points of abi.py."""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import jinja2

from tfcompile_py.abi import Layout, Routine, Status
from tfcompile_py.artifacts import c_names, weight_file
from tfcompile_py.artifacts.artifact import Artifact
from tfcompile_py.artifacts.c_names import c_type, string_literal, unique_identifiers
from tfcompile_py.artifacts.wording import describe_target, describe_type


class _Parameter(NamedTuple):
    type: str
    name: str
    note: str

    def __str__(self) -> str:
        return f"{self.type}{'' if self.type.endswith('*') else ' '}{self.name}"


@dataclass(frozen=True)
class _Function:
    """The wrapper of one routine."""

    index: int
    routine: Routine
    parameters: list[_Parameter]  # All but the workspace and the pool.
    buffers: list[str]
    counts: dict[str, int]
    quantization: dict[str, str]  # Macros for the scales and zero points.
    stream: dict[str, str]  # Macros for the steps and delays of chunks.


@dataclass(frozen=True)
class _Chooser:
    """A function that takes the sizes in which a signature's routines differ, and calls the one that matches."""

    name: str
    parameters: list[_Parameter]
    cases: list[tuple[str, _Function]]


@functools.cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters.update(comment=c_names.comment, quoted=string_literal, c_type=c_type, described=describe_type)
    environment.globals.update(Status=Status, weight_file=weight_file)
    return environment


def template(name: str) -> jinja2.Template:
    return _environment().get_template(name)


def _function(layout: Layout, index: int) -> _Function:
    routine = layout.routines[index]
    signature, stem = routine.signature, routine.symbol.replace(f"{layout.prefix}_run", layout.prefix, 1)
    arrays, true_shapes, counts, quantization, stream = [], [], {}, {}, {}
    for role, qualifier, ports in ("feed", "const ", signature.feeds), ("fetch", "", signature.fetches):
        for port, name in zip(ports, unique_identifiers(port.name for port in ports), strict=True):
            if port.bound:
                arrays.append(_Parameter("int32_t", f"size_{name}", f"from 1 to {port.bound}"))
                continue
            note = f"{string_literal(port.name if port.named else port.tensor or port.name)} {describe_type(port)}"
            note += f"; may be the same buffer as {string_literal(port.replaces)}" if port.replaces else ""
            arrays.append(_Parameter(f"{qualifier}{c_type(port.dtype)} *", f"{role}_{name}", note))
            parts = 2 if port.dtype.kind == "c" else 1
            counts[f"{stem}_{role}_{name}_count".upper()] = abs(math.prod(port.shape)) * parts
            if port.scale is not None:
                quantization[f"{stem}_{role}_{name}_scale".upper()] = f"{port.scale:#.9g}f"
                quantization[f"{stem}_{role}_{name}_zero_point".upper()] = f"({port.zero_point})"
            if (axis := port.stream_axis) is not None:
                stream[f"{stem}_{role}_{name}_steps".upper()] = f"{port.shape[axis]} /* along axis {axis} */"
                stream |= {f"{stem}_{role}_{name}_delay".upper(): str(port.delay)} if role == "fetch" else {}
            if port.bounded:
                note = f"receives the true shape of {role}_{name}, as int64[{len(port.shape)}]"
                true_shapes.append(_Parameter("int64_t *", f"shape_{name}", note))
    least = int(bool(signature.sizes))
    batch = [_Parameter("int64_t", "batch", f"the number of rows: {least} or more")] if routine.batch_sizes else []
    state = [_Parameter("void *", "state", f"set up by {layout.prefix}_reset")] if layout.state_bytes else []
    buffers = [f"(void *)(uintptr_t){'&' * (each.type == 'int32_t')}{each.name}" for each in arrays + true_shapes]
    buffers += layout.kept_buffers(routine, lambda offset: f"(char *)state + {offset}", "(void *)(uintptr_t)weights")
    if layout.weights_fingerprint:
        state.append(_Parameter(f"const {layout.prefix}_weights *", "weights", f"from {layout.prefix}_open_weights"))
    return _Function(index, routine, batch + arrays + true_shapes + state, buffers, counts, quantization, stream)


def _chooser(name: str, functions: Sequence[_Function]) -> _Chooser | None:
    feeds = [function.routine.signature.feeds for function in functions]
    forms = {
        (tuple(map(str, f.parameters)), *(len(port.shape) for port in f.routine.signature.feeds)) for f in functions
    }
    if len(functions) == 1 or len(forms) > 1 or any(port.bound for ports in feeds for port in ports):
        return None
    axes: dict[tuple[int, ...], _Parameter] = {}
    for position, (port, feed) in enumerate(zip(feeds[0], unique_identifiers(p.name for p in feeds[0]), strict=True)):
        for axis in range(len(port.shape)):
            sizes = tuple(ports[position].shape[axis] for ports in feeds)
            if len(set(sizes)) > 1:
                note = f"axis {axis} of feed_{feed}: {' or '.join(map(str, dict.fromkeys(sizes)))}"
                axes.setdefault(sizes, _Parameter("int64_t", f"size_{feed}_{axis}", note))
    cases = [
        (" && ".join(f"{parameter.name} == {sizes[position]}" for sizes, parameter in axes.items()), function)
        for position, function in enumerate(functions)
    ]
    shared = [parameter._replace(note="as above") for parameter in functions[0].parameters]
    return _Chooser(name, [*axes.values(), *shared], cases)


def signature_symbols(prefix: str, keys: Sequence[str]) -> dict[str, str]:
    """The name of each signature's function. A signature with several shapes adds each shape to it."""
    if len(keys) == 1:
        return {keys[0]: f"{prefix}_run"}
    return {key: f"{prefix}_run_{name}" for key, name in zip(keys, unique_identifiers(keys), strict=True)}


def render_header(artifact: Artifact, extra: str = "") -> str:
    """`extra` goes after the C part, inside the include guard."""
    layout = artifact.layout
    functions = [_function(layout, index) for index in range(len(layout.routines))]
    names = signature_symbols(layout.prefix, list(dict.fromkeys(routine.key for routine in layout.routines)))
    choosers = [_chooser(name, [f for f in functions if f.routine.key == key]) for key, name in names.items()]
    variables = {x.name: x for routine in layout.routines for x in routine.signature.variables if not x.history}
    return template("header.h.j2").render(
        source=artifact.source,
        target=describe_target(artifact.targets),
        layout=layout,
        prefix=layout.prefix,
        macro=layout.prefix.upper(),
        functions=functions,
        choosers=filter(None, choosers),
        variables=zip(unique_identifiers(variables), variables.values(), strict=True),
        extra=extra,
    )
