"""LiteRT, running the selected operators of the file as they are."""

import copy
from contextlib import suppress
from typing import Any

import flatbuffers
import numpy as np

from tfcompile_py.errors import GraphError, UnsupportedError
from tfcompile_py.frontends.protocol import Arrays
from tfcompile_py.frontends.tflite.model import Tensor
from tfcompile_py.frontends.tflite.node import scale_of
from tfcompile_py.frontends.tflite.schema import generated
from tfcompile_py.frontends.tflite.selection import Selection
from tfcompile_py.frontends.tflite.variables import handle_name, tensor_variable_name
from tfcompile_py.interpreter import measures
from tfcompile_py.ir.signature import Signature, Variable

# LiteRT's reference kernels lack the first, and end the second's window one channel early.
_NEED_USUAL_KERNELS = ("custom operator Convolution2DTransposeBias", "LOCAL_RESPONSE_NORMALIZATION")
_KERNELS = ("BUILTIN_REF", "BUILTIN_WITHOUT_DEFAULT_DELEGATES", "AUTO")
# A quantized result may be off by so many times the distance between those sets, and by so many steps more.
_SPREADS, _STEPS = 2.5, 2
_WIDE_STEPS = 32  # The tables of LiteRT's int16 kernels are that much coarser than their type.
_FLOAT_SLACK = 0.02  # For a float that follows from rounded numbers: a few of 255 steps.


class LiteRT:
    def __init__(self, selection: Selection, signature: Signature) -> None:
        self._selection = selection
        self._signature = signature
        self._file = _Excerpt(selection, signature)
        reached = [operator for _, operator in selection.model.reach(selection.subgraph, selection.operators)]
        tensors = [tensor for operator in reached for tensor in (*operator.operands, *operator.outputs)]
        self._is_quantized = any(tensor.is_quantized for tensor in tensors)
        is_unusual = any(operator.name in _NEED_USUAL_KERNELS for operator in reached)
        self._kernels = _KERNELS[-1:] if is_unusual or any(tensor.is_blockwise for tensor in tensors) else _KERNELS

    def answer(self, arguments: Arrays) -> Arrays:
        return self._answer(arguments, self._kernels[0])

    def _answer(self, arguments: Arrays, kernels: str) -> Arrays:
        interpreter = self._run(arguments, kernels)
        return [interpreter.get_tensor(index) for index in self._file.results]

    def slack(self, arguments: Arrays) -> list[float]:
        """For each result, the relative error that is no fault. LiteRT's sets of kernels round integers differently."""
        if not self._is_quantized:
            return [0.0] * len(self._file.results)
        wanted, others = self.answer(arguments), []
        for kernels in self._kernels[1:]:
            with suppress(GraphError):  # XNNPACK refuses some scales.
                others.append(self._answer(arguments, kernels))
        steps = [self._step(fetch.tensor) for fetch in self._selection.fetches]
        steps += [_state_step(variable.dtype) for variable in self._signature.written]
        slack = []
        for index, (want, step) in enumerate(zip(wanted, steps, strict=True)):
            spread = max((measures.largest_errors(each[index], want)[1] for each in others), default=0)
            floor = _FLOAT_SLACK if step is None else _STEPS * step / (measures.typical_size(want) or step or 1)
            slack.append(_SPREADS * spread + floor)
        return slack

    def _step(self, tensor: Tensor) -> float | None:
        """The distance between the values that a fetch can have, if it is one that rounding moves it by."""
        if tensor.dtype is not None and tensor.dtype.kind in "biu":
            return float(tensor.quantization is not None) * (_WIDE_STEPS if tensor.dtype == np.int16 else 1)
        for operator in self._selection.operators:
            if (
                operator.name == "DEQUANTIZE"
                and tensor in operator.outputs
                and (source := operator.operands[0]).is_quantized
            ):
                return float(scale_of(source).max()) * (self._step(source) or 1)
        return None

    def observe(self, arguments: Arrays) -> dict[str, Arrays]:
        interpreter = self._run(arguments, self._kernels[0], keep_tensors=True)
        return {
            operator.location: [interpreter.get_tensor(tensor.index) for tensor in operator.outputs]
            for operator in self._selection.operators
            if all(tensor.dtype is not None and tensor.type == tensor.dtype.name for tensor in operator.outputs)
            and all(tensor.shape.count(0) == 0 for tensor in operator.outputs)
        }

    def _run(self, arguments: Arrays, kernels: str, keep_tensors: bool = False) -> Any:
        """A fresh interpreter, so that nothing but the arguments is left of earlier calls."""
        try:
            from ai_edge_litert.interpreter import Interpreter, OpResolverType
        except ImportError:
            raise UnsupportedError("verifying a .tflite file needs LiteRT: pip install ai-edge-litert") from None

        try:
            interpreter = Interpreter(
                model_content=self._file.content,
                experimental_op_resolver_type=OpResolverType[kernels],
                experimental_preserve_all_tensors=keep_tensors,
            )
            for feed, port in zip(self._selection.feeds, self._signature.feeds, strict=True):
                interpreter.resize_tensor_input(feed.tensor.index, port.shape)
            interpreter.allocate_tensors()
            for index, array in zip(self._file.arguments, arguments, strict=True):
                interpreter.set_tensor(index, np.asarray(array))
            interpreter.invoke()
        except (RuntimeError, ValueError) as error:
            raise GraphError(f"LiteRT cannot run {self._selection.model.label}: {error}") from None
        return interpreter


def _state_step(dtype: np.dtype) -> float | None:
    """An LSTM's int16 cell counts as a float: one step of its int8 inputs moves it by many of its own."""
    return float(dtype.itemsize == 1) if dtype.kind in "iu" and dtype != np.int16 else None


class _Excerpt:
    """A file whose first subgraph is the selection. Operators are added to set and read its resource variables."""

    def __init__(self, selection: Selection, signature: Signature) -> None:
        model, subgraph = selection.model, selection.subgraph
        self._stored, self._graph = copy.copy(model.stored), copy.copy(model.stored.subgraphs[subgraph.index])
        self._stored.operatorCodes, self._graph.tensors = [*self._stored.operatorCodes], [*self._graph.tensors]
        self.arguments = [feed.tensor.index for feed in selection.feeds]
        self.results = [fetch.tensor.index for fetch in selection.fetches]
        self._graph.inputs, self._graph.outputs = list(self.arguments), list(self.results)
        self._graph.operators = [operator.stored for operator in selection.operators if operator.name != "CALL_ONCE"]
        for feed in selection.feeds:
            self._detach(feed.tensor.index)
        tensors = {tensor_variable_name(subgraph, each): each.index for each in subgraph.tensors if each.is_variable}
        operators = (operator for each in model.subgraphs for operator in each.operators)
        handles = {handle_name(operator): operator.options for operator in operators if operator.name == "VAR_HANDLE"}
        for variable in signature.variables:
            if variable.name in tensors:
                before = after = tensors[variable.name]
            elif variable.name in handles:
                before, after = self._expose(variable, handles[variable.name])
            else:
                raise UnsupportedError(f"LiteRT cannot be given the state '{variable.name}' of an inner subgraph")
            self.arguments.append(before)
            self.results += [] if variable.readonly else [after]
        # The others keep their numbers. Nothing runs the first, since it is a signature's.
        self._stored.subgraphs, self._stored.signatureDefs = [self._graph, *self._stored.subgraphs[1:]], None
        builder = flatbuffers.Builder()
        builder.Finish(self._stored.Pack(builder), file_identifier=b"TFL3")
        self.content = bytes(builder.Output())

    def _add_tensor(self, tensor: Any) -> int:
        self._graph.tensors.append(tensor)
        return len(self._graph.tensors) - 1

    def _detach(self, index: int) -> None:
        """Let a tensor be fed that is a constant, or one of several results of an operator."""
        original = self._graph.tensors[index]
        self._graph.tensors[index] = copy.copy(original)
        self._graph.tensors[index].buffer = 0
        for position, operator in enumerate(self._graph.operators):
            if operator.outputs is not None and index in operator.outputs:
                self._graph.operators[position] = changed = copy.copy(operator)
                changed.outputs = [self._add_tensor(original) if each == index else each for each in operator.outputs]

    def _operator(self, name: str, inputs: list[int], outputs: list[int]) -> Any:
        code = generated.OperatorCodeT(builtinCode=getattr(generated.BuiltinOperator, name))
        self._stored.operatorCodes.append(code)
        return generated.OperatorT(len(self._stored.operatorCodes) - 1, inputs, outputs)

    def _expose(self, variable: Variable, options: Any) -> tuple[int, int]:
        """The tensors that hold a resource variable before and after a call."""
        handle = self._add_tensor(generated.TensorT(shape=[], type=generated.TensorType.RESOURCE))
        type_ = getattr(generated.TensorType, variable.dtype.name.upper())
        before, after = (self._add_tensor(generated.TensorT(shape=list(variable.shape), type=type_)) for _ in range(2))
        opening = self._operator("VAR_HANDLE", [], [handle])
        opening.builtinOptionsType, opening.builtinOptions = generated.BuiltinOptions.VarHandleOptions, options
        self._graph.operators[:0] = [opening, self._operator("ASSIGN_VARIABLE", [handle, before], [])]
        self._graph.operators.append(self._operator("READ_VARIABLE", [handle], [after]))
        self._graph.inputs.append(before)
        self._graph.outputs.append(after)
        return before, after
