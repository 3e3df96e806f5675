"""The two kinds of state: tensors marked as variables, which recurrent operators update, and resource variables."""

from collections.abc import Iterator

from tfcompile_py.frontends.tflite.model import Model, Operator, Subgraph, Tensor
from tfcompile_py.frontends.tflite.reader import text


def handle_name(operator: Operator) -> str:
    """The variable of a VAR_HANDLE."""
    parts = (text(getattr(operator.options, field, None)) for field in ("container", "sharedName"))
    return "/".join(filter(None, parts)) or "variable"


def tensor_variable_name(subgraph: Subgraph, tensor: Tensor) -> str:
    return f"subgraph_{subgraph.index}/{tensor.name}" if subgraph.index else tensor.name


def _handles(subgraph: Subgraph) -> dict[Tensor, str]:
    makers = (operator for operator in subgraph.operators if operator.name == "VAR_HANDLE")
    return {tensor: handle_name(operator) for operator in makers for tensor in operator.outputs}


def _uses(subgraph: Subgraph, operator: Operator) -> Iterator[str]:
    for tensor in operator.operands:
        if tensor.is_variable:
            yield tensor_variable_name(subgraph, tensor)
        elif tensor.type == "resource" and (name := _handles(subgraph).get(tensor)):
            yield name


def touched_variables(model: Model, subgraph: Subgraph, operator: Operator) -> set[str]:
    """Those that an operator reads or writes, itself or in the subgraphs that it runs."""
    return {name for place in model.reach(subgraph, (operator,)) for name in _uses(*place)}


def variable_tensors(model: Model) -> dict[str, Tensor]:
    """For each variable, a tensor of its type."""
    found: dict[str, Tensor] = {}
    for subgraph in model.subgraphs:
        found |= {tensor_variable_name(subgraph, tensor): tensor for tensor in subgraph.tensors if tensor.is_variable}
        handles = _handles(subgraph)
        for operator in subgraph.operators:
            if operator.name in ("READ_VARIABLE", "ASSIGN_VARIABLE"):
                tensors = [*operator.operands, *operator.outputs]
                if len(tensors) == 2 and tensors[0] in handles:
                    found.setdefault(handles[tensors[0]], tensors[1])
    return found
