"""Write the live part of a trace as a GraphDef, with one library function for each branch, condition and body."""

import hashlib
from collections.abc import Iterable, Mapping, Sequence

from tfcompile_py.frontends.tensorflow import graphs, op_defs
from tfcompile_py.frontends.tensorflow.graphs import AttrValue, FunctionDef, GraphDef, NodeDef
from tfcompile_py.frontends.tensorflow.specialize.scratch.liveness import Liveness
from tfcompile_py.frontends.tensorflow.specialize.scratch.trace import Block, Branches, Repetition, Step
from tfcompile_py.frontends.tensorflow.tensorflow_import import tf


def emit(source: GraphDef, live: Liveness, arguments: Iterable[Step], kept: Mapping[str, tf.Tensor | None]) -> GraphDef:
    """`arguments` keep their nodes' names. Each of `kept` becomes a node of that name that follows all writes."""
    writer = _GraphWriter(source, live)
    root = writer.root
    root.taken.update(kept)
    for step in arguments:
        root.taken.add(step.origin.node)
        root.add_op(step, step.origin.node)
    root.add_block(live.trace.root)
    for name, tensor in kept.items():
        if tensor is None:
            graphs.add_node(writer.graph, name, "NoOp", root.after_effects)
        elif root.name_of(tensor) != f"{name}:0":
            inputs = [root.name_of(tensor), *root.after_effects]
            graphs.add_node(writer.graph, name, "Identity", inputs, T=graphs.type_attr(tensor.dtype.as_datatype_enum))
    return writer.graph


class _GraphWriter:
    def __init__(self, source: GraphDef, live: Liveness) -> None:
        self.live = live
        self.graph = GraphDef(versions={"producer": tf.version.GRAPH_DEF_VERSION})
        self.source_functions = graphs.functions_by_name(source)
        self.copied: dict[str, str] = {}
        self.function_names: set[str] = set()
        self.argument_names: dict[tf.Tensor, str] = {}
        self.root = _BodyWriter(self, None)

    def argument_name(self, tensor: tf.Tensor) -> str:
        return self.argument_names.setdefault(tensor, f"outer_tensor_{len(self.argument_names)}")

    def add_function(self, function: FunctionDef) -> str:
        """Name a function by its content, since TensorFlow has one namespace for all the models of a process."""
        name = f"function_{hashlib.sha256(function.SerializeToString(deterministic=True)).hexdigest()[:24]}"
        if name not in self.function_names:
            self.function_names.add(name)
            function.signature.name = name
            self.graph.library.function.append(function)
        return name

    def copy_callees(self, node: NodeDef) -> None:
        """Bring along the functions of an op that the bridge calls itself, such as XlaReduce."""
        if node.op in self.source_functions:
            node.op = self.copy_function(node.op)
        for callee in graphs.function_attrs(node):
            if callee.name in self.source_functions:
                callee.name = self.copy_function(callee.name)

    def copy_function(self, name: str) -> str:
        if name not in self.copied:
            function = self.new_function()
            function.CopyFrom(self.source_functions[name])
            for node in function.node_def:
                self.copy_callees(node)
            self.copied[name] = self.add_function(function)
        return self.copied[name]

    @staticmethod
    def new_function() -> FunctionDef:
        return GraphDef().library.function.add()


class _BodyWriter:
    """Writes the nodes of the graph itself, or of one function."""

    def __init__(self, writer: _GraphWriter, function: FunctionDef | None) -> None:
        self.writer, self.function = writer, function
        self.nodes = writer.graph.node if function is None else function.node_def
        self.names: dict[tf.Tensor, str] = {}
        self.taken: set[str] = set()
        self.captured: list[tf.Tensor] = []  # Tensors of the bodies around this one, and loop parameters.
        self.after_effects: list[str] = []  # A control edge from the last node that touched a variable.

    def name_of(self, tensor: tf.Tensor) -> str:
        if tensor not in self.names:
            step = self.writer.live.trace.step_of(tensor)
            # Small constants are copied to where they are used. Large ones stay at the top, where weights are found.
            if step.op.type == "Const" or (step.literal is not None and self.function is None):
                self.add_op(step, graphs.take_name(step.label, self.taken))
            else:
                assert self.function is not None, f"{step.label} is used outside its block"
                self.captured.append(tensor)
                self.names[tensor] = self.writer.argument_name(tensor)
        return self.names[tensor]

    def add_block(self, block: Block) -> None:
        for step in block.steps:
            if step not in self.writer.live.steps:
                continue
            if isinstance(step, Branches):
                self.add_branches(step)
            elif isinstance(step, Repetition):
                self.add_loop(step)
            elif step.literal is None and step.owner is None and not any(x in self.names for x in step.op.outputs):
                self.add_op(step, graphs.take_name(step.label, self.taken))

    def add_op(self, step: Step, name: str) -> None:
        if step.literal is not None:
            node = self.add_node(name, "Const", [], step.op.outputs, {"dtype": graphs.type_attr(step.literal.dtype)})
            node.attr["value"].tensor.CopyFrom(step.literal)
        else:
            self.writer.copy_callees(
                self.add_node(name, step.op.type, step.inputs, step.op.outputs, step.op.node_def.attr)
            )

    def add_node(
        self,
        name: str,
        op: str,
        inputs: Sequence[tf.Tensor],
        outputs: Sequence[tf.Tensor],
        attrs: Mapping[str, AttrValue],
    ) -> NodeDef:
        input_names = [self.name_of(tensor) for tensor in inputs]
        if not outputs or any(tensor.dtype == tf.resource for tensor in inputs):
            input_names += self.after_effects
            self.after_effects = [f"^{name}"]
        node = self.nodes.add(name=name, op=op, input=input_names, attr=attrs)
        if self.function is None:
            self.names.update((tensor, f"{name}:{port}") for port, tensor in enumerate(outputs))
        else:
            self.names.update(zip(outputs, op_defs.output_names(node, op_defs.op_def(node, {})), strict=False))
        return node

    def add_branches(self, choice: Branches) -> None:
        positions = sorted(self.writer.live.positions[choice])
        bodies = [self.inner(block, [block.results[position] for position in positions]) for block in choice.blocks]
        captured = list(dict.fromkeys(tensor for body in bodies for tensor in body.captured))
        functions = [body.finish(captured) for body in bodies]
        outputs = [choice.outputs[position] for position in positions]
        attrs = {"Tin": _types(captured), "Tout": _types(outputs)}
        if choice.selector.dtype.is_bool:
            op, attrs["Tcond"] = "If", graphs.type_attr(tf.bool.as_datatype_enum)
            attrs |= {"then_branch": AttrValue(func=functions[0]), "else_branch": AttrValue(func=functions[1])}
        else:
            op, attrs["branches"] = "Case", AttrValue(list={"func": functions})
        self.add_node(
            graphs.take_name(choice.origin.node, self.taken), op, [choice.selector, *captured], outputs, attrs
        )

    def add_loop(self, loop: Repetition) -> None:
        positions = sorted(self.writer.live.positions[loop])
        initial, parameters, results, outputs = (
            [column[position] for position in positions]
            for column in (loop.initial, loop.parameters, loop.body.results, loop.outputs)
        )
        condition, body = self.inner(loop.condition, loop.condition.results), self.inner(loop.body, results)
        arguments = list(dict.fromkeys([*parameters, *condition.captured, *body.captured]))
        invariants = arguments[len(parameters) :]
        body.add_results(invariants)
        attrs = {
            "T": _types(arguments),
            "cond": AttrValue(func=condition.finish(arguments)),
            "body": AttrValue(func=body.finish(arguments)),
        }
        self.add_node(graphs.take_name(loop.origin.node, self.taken), "While", [*initial, *invariants], outputs, attrs)

    def inner(self, block: Block, results: Sequence[tf.Tensor]) -> "_BodyWriter":
        body = _BodyWriter(self.writer, self.writer.new_function())
        body.add_block(block)
        body.add_results(results)
        return body

    def add_results(self, results: Sequence[tf.Tensor]) -> None:
        assert self.function is not None
        for tensor in results:
            name = f"inner_result_{len(self.function.ret)}"
            self.function.signature.output_arg.add(name=name, type=tensor.dtype.as_datatype_enum)
            self.function.ret[name] = self.name_of(tensor)

    def finish(self, arguments: Sequence[tf.Tensor]) -> dict[str, str]:
        """Add the function to the library; return the attribute that calls it."""
        assert self.function is not None
        signature = self.function.signature
        signature.is_stateful = True
        for tensor in arguments:
            signature.input_arg.add(name=self.writer.argument_name(tensor), type=tensor.dtype.as_datatype_enum)
        for edge in self.after_effects:
            signature.control_output.append("effects")
            self.function.control_ret["effects"] = graphs.node_of(edge)
        return {"name": self.writer.add_function(self.function)}


def _types(tensors: Sequence[tf.Tensor]) -> AttrValue:
    return AttrValue(list={"type": [tensor.dtype.as_datatype_enum for tensor in tensors]})
