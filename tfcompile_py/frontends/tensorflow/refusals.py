"""Say which nodes cannot be compiled, all at once, and what to feed instead."""

import re
from collections.abc import Collection, Iterable, Sequence

from tfcompile_py.errors import UnsupportedError
from tfcompile_py.frontends.config import DTYPES
from tfcompile_py.frontends.tensorflow import graphs, op_defs
from tfcompile_py.frontends.tensorflow.graphs import GraphDef, NodeDef, node_of, split_tensor
from tfcompile_py.frontends.tensorflow.handles import READING_OPS
from tfcompile_py.frontends.tensorflow.inlining import inline_calls
from tfcompile_py.frontends.tensorflow.reference_variables import is_reference_op
from tfcompile_py.frontends.tensorflow.specialize import Problem, can_compile
from tfcompile_py.frontends.tensorflow.tensorflow_import import tf

# Ops that reach outside the graph.
_OUTSIDE_OPS = {
    "runs Python code": r"PyFunc|PyFuncStateless|EagerPyFunc|GeneratorDataset",
    "uses files": r".*(File|Save|Restore|Reader|Dataset|Summary(Db)?Writer).*|Write.*Summary|MergeV2Checkpoints"
    r"|ImmutableConst|LoadAndRemapMatrix|GenerateVocabRemapping|(De|En)codeProto.*|Debug(Identity|N).*|DumpTensor"
    r"|RecordInput|Skipgram|FixedUnigramCandidateSampler|ImportEvent|OneShotIterator",
    "uses the network or another device": r"(Try)?Rpc.*|RemoteCall|WorkerHeartbeat|_?(Xla|Host)?(Send|Recv).*"
    r"|Collective.*|_?Nccl.*|_?XlaHostCompute.*|.*(In|Out)feed.*",
    "ends the process": r"Abort",
}
_OUTSIDE_PATTERNS = {reason: re.compile(pattern) for reason, pattern in _OUTSIDE_OPS.items()}
_INPUT_OPS = re.compile(r"(Decode|Parse|QueueDequeue|IteratorGetNext|LookupTableFind).*")
_HANDLED_HERE = (*graphs.PLACEHOLDERS, *graphs.CALLS, *READING_OPS, "Const", "VarHandleOp", "PrintV2", "StringFormat")


def type_name(dtype: int | None) -> str:
    try:
        return tf.as_dtype(dtype).name
    except TypeError:
        return f"type number {dtype}"


def refuse_early(graph: GraphDef, arguments: Collection[str], roots: Collection[str]) -> None:
    """Refuse what must never reach TensorFlow: unknown ops, unfed Placeholders and ops with outside effects."""
    if _early_problems(graph, arguments)[0]:
        # Nodes are reported by the names that a Config can feed them by.
        inlined = inline_calls(graph)
        certain, likely = _early_problems(graphs.prune(inlined, [node.name for node in inlined.node]), arguments)
        raise unsupported(graph, roots, certain + likely)


def _early_problems(graph: GraphDef, arguments: Collection[str]) -> tuple[list[Problem], list[Problem]]:
    """List the nodes that are refused, and those that will be unless they turn out to be constant or dead."""
    functions = graphs.functions_by_name(graph)
    certain, likely = [], []
    for number, body in enumerate([graph.node, *(function.node_def for function in functions.values())]):
        constants: set[str] = set()
        for node in body:
            if node.op in functions or (number == 0 and node.name in arguments):
                continue
            if reason := _reason_to_refuse(node):
                certain.append(Problem(node.name, node.op, reason))
            elif node.op == "Const" or (node.input and constants.issuperset(map(node_of, node.input))):
                constants.add(node.name)
            elif not _is_handled(node):
                likely.append(Problem(node.name, node.op, "neither XLA nor tfcompile-py implements this op."))
    return certain, likely


def _is_handled(node: NodeDef) -> bool:
    return node.op in _HANDLED_HERE or is_reference_op(node.op) or can_compile(node.op)


def outside_effect(node: NodeDef) -> str | None:
    if node.op == "PrintV2" and "output_stream" in node.attr and node.attr["output_stream"].s.startswith(b"file:"):
        return "uses files"
    return next((effect for effect, pattern in _OUTSIDE_PATTERNS.items() if pattern.fullmatch(node.op)), None)


def _reason_to_refuse(node: NodeDef) -> str | None:
    if node.op in graphs.PLACEHOLDERS:
        return "it is needed but not fed. Add a feed for it, or for a tensor after it."
    if effect := outside_effect(node):
        return f"it {effect}, so it is never run."
    if node.op == "VarHandleOp" and node.attr["allowed_devices"].list.s:
        return "a variable with allowed_devices is not supported."
    if not _is_handled(node) and op_defs.op_def(node, {}) is None:
        return "TensorFlow does not know this op, and custom ops cannot be compiled."
    return None


def unsupported(graph: GraphDef, roots: Collection[str], problems: Sequence[Problem]) -> UnsupportedError:
    count = "1 node" if len(problems) == 1 else f"{len(problems)} nodes"
    lines = [f"{count} cannot be compiled:", *(f"  {problem}" for problem in problems)]
    blocked = [problem.node for problem in problems if problem.op not in graphs.PLACEHOLDERS]
    return UnsupportedError("\n".join([*lines, feed_instead(graph, blocked, roots)]).rstrip())


def feed_instead(graph: GraphDef, blocked: Iterable[str], roots: Collection[str]) -> str:
    """Give a sentence that names the tensors to feed so that the blocked nodes are not needed, or nothing."""
    inlined = inline_calls(graph)
    tensors = tensors_after(inlined, [*blocked, *input_stages(inlined)], roots)
    if not tensors:
        return ""
    named = ", ".join(f"'{tensor}'" for tensor in tensors[:20]) + (", ..." if len(tensors) > 20 else "")
    return f"Compute that part outside the model, and feed {named} instead, with a Config."


def input_stages(graph: GraphDef) -> list[str]:
    """List the nodes that bring in what is not a number, or that read files or queues."""

    def is_stage(node: NodeDef) -> bool:
        if node.op in graphs.PLACEHOLDERS:
            return "dtype" in node.attr and node.attr["dtype"].type not in DTYPES
        return bool(outside_effect(node)) or bool(_INPUT_OPS.fullmatch(node.op))

    return [node.name for node in graph.node if is_stage(node)]


def tensors_after(graph: GraphDef, blocked: Iterable[str], roots: Collection[str]) -> list[str]:
    """List the first tensors that can be fed after some nodes: numbers, outside loops and branches."""
    functions = graphs.functions_by_name(graph)
    nodes = {node.name: node for node in graph.node}
    depths = graphs.frame_depths(nodes)
    blocked = set(blocked) & set(nodes)

    def can_be_fed(name: str, index: int) -> bool:
        definition = op_defs.op_def(nodes[name], functions)
        types = op_defs.output_types(nodes[name], definition) if definition else []
        return not depths[name] and (index >= len(types) or types[index] in DTYPES)

    candidates: set[str] = set()
    for _ in range(2):  # Once more for what flows along loops' back edges.
        for name in depths:
            edges = [edge for edge in map(split_tensor, graphs.data_inputs(nodes[name])) if edge[0] in blocked]
            if not all(can_be_fed(*edge) for edge in edges):
                blocked.add(name)
            candidates.update(f"{producer}:{index}" for producer, index in edges if can_be_fed(producer, index))
    remaining = graphs.ancestors(nodes, roots, candidates)
    if any(node.name in blocked for node in remaining if node.name in roots):
        return []
    read = (f"{name}:{index}" for node in remaining for name, index in map(split_tensor, node.input))
    return sorted(candidates.intersection(read))
