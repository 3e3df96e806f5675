"""Build .tflite files operator by operator, with seeded feeds, and run them in LiteRT."""

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter, OpResolverType

import tfcompile_py
from tfcompile_py.ir.dtypes import BY_NAME


def dtype_of(kind):
    """A kind is a dtype's name, with a "q" before it for a quantized type."""
    return BY_NAME[kind.removeprefix("q")]


def parameters(kind, low, high):
    """The scale and zero point that cover a range. As in converted files, int16 is symmetric."""
    limits = np.iinfo(dtype_of(kind))
    if kind == "qint16":
        return max(-low, high) / limits.max, 0
    scale = (max(high, 0) - min(low, 0)) / 255
    return scale, round(limits.min - min(low, 0) / scale)


class File:
    def __init__(self):
        self.model = schema.ModelT(version=3, operatorCodes=[], subgraphs=[], buffers=[schema.BufferT()])
        self.random = np.random.default_rng(0)

    def graph(self, kind="float32"):
        return Graph(self, kind)

    def signature(self, key, graph, inputs, outputs):
        sides = (
            [schema.TensorMapT(name, index) for name, index in zip(names, indices, strict=True)][::-1]
            for names, indices in ((inputs, graph.stored.inputs), (outputs, graph.stored.outputs))
        )
        self.model.signatureDefs = [*(self.model.signatureDefs or []), schema.SignatureDefT(*sides, key, graph.index)]

    def content(self):
        builder = flatbuffers.Builder()
        builder.Finish(self.model.Pack(builder), file_identifier=b"TFL3")
        return bytes(builder.Output())


class Graph:
    """A subgraph. Tensors are numbers, and have the graph's kind unless they are given another."""

    def __init__(self, file, kind):
        self.file, self.kind, self.random, self.feeds = file, kind, file.random, []
        self.index = len(file.model.subgraphs)
        self.stored = schema.SubGraphT(tensors=[], inputs=[], outputs=[], operators=[])
        file.model.subgraphs.append(self.stored)

    @property
    def is_quantized(self):
        return self.kind.startswith("q")

    def tensor(self, shape=(), kind=None, span=(-3, 4), q=None, data=None, name=None, axis=0, **fields):
        """`q` is the scale and the zero point; without it, those of a quantized kind cover `span`."""
        kind = kind or self.kind
        tensor = schema.TensorT(shape=list(shape), name=name or f"t{len(self.stored.tensors)}", **fields)
        tensor.type = getattr(schema.TensorType, kind.removeprefix("q").upper())
        if kind.startswith("q"):
            scale, zero = np.broadcast_arrays(*np.atleast_1d(*(q or parameters(kind, *span))))
            tensor.quantization = schema.QuantizationParametersT(
                scale=scale.tolist(), zeroPoint=zero.tolist(), quantizedDimension=axis
            )
        if data is not None:
            tensor.buffer = len(self.file.model.buffers)
            self.file.model.buffers.append(schema.BufferT(np.frombuffer(np.asarray(data).tobytes(), np.uint8)))
        self.stored.tensors.append(tensor)
        return len(self.stored.tensors) - 1

    def scale(self, index):
        return np.array(self.stored.tensors[index].quantization.scale, np.float32)

    def draw(self, shape, kind, span, q=None):
        dtype, real = dtype_of(kind), self.random.uniform(*span, shape)
        if kind.startswith("q"):
            (scale, zero), limits = q or parameters(kind, *span), np.iinfo(dtype)
            return np.asarray(np.clip(np.rint(real / scale) + zero, limits.min, limits.max), dtype)
        if dtype.kind in "iu":
            return np.asarray(np.ceil(2 * (abs(real) if dtype.kind == "u" else real)), dtype)
        imaginary = 1j * self.random.uniform(*span, shape) if dtype.kind == "c" else 0
        return np.asarray(real > np.mean(span) if kind == "bool" else real + imaginary, dtype)

    def fed(self, array, kind=None, **fields):
        array = np.asarray(array, dtype_of(kind or "int32"))
        self.feeds.append(array)
        self.stored.inputs.append(self.tensor(array.shape, kind or "int32", **fields))
        return self.stored.inputs[-1]

    def x(self, *shape, kind=None, span=(-3, 4), q=None, **fields):
        """A feed of random numbers."""
        return self.fed(self.draw(shape, kind or self.kind, span, q), kind or self.kind, span=span, q=q, **fields)

    def c(self, *shape, kind=None, span=(-3, 4), **fields):
        """A constant of random numbers."""
        return self.tensor(shape, kind, span, data=self.draw(shape, kind or self.kind, span), **fields)

    def const(self, value, kind="int32", **fields):
        return self.tensor(np.shape(value), kind, data=np.asarray(value, dtype_of(kind)), **fields)

    def weights(self, *shape, kind=None, axis=None, size=0.5):
        """Weights as a converter stores them for the graph's kind, with a scale for each entry of `axis`."""
        kind = kind or {"qint16": "qint8"}.get(self.kind, self.kind)
        if (kind == "quint8" and self.is_quantized) or not kind.startswith("q"):
            return self.c(*shape, kind=kind, span=(-size, 0.8 * size))
        top = {"qint4": 7, "qint2": 1, "qint16": 32767}.get(kind, 127)
        steps = self.random.integers(-top, top + 1, shape).astype(np.int16 if kind == "qint16" else np.int8)
        scale = size / top * self.random.uniform(0.5, 1, 1 if axis is None else shape[axis])
        if bits := {"qint4": 4, "qint2": 2}.get(kind):
            fields = np.append(steps, [0] * (-steps.size % (8 // bits))).astype(int).reshape(-1, 8 // bits) % 2**bits
            steps = (fields << np.arange(0, 8, bits)).sum(1).astype(np.uint8)
        return self.tensor(shape, kind, q=(scale, 0), data=steps, axis=axis or 0)

    def bias(self, count, x, weights):
        if not self.is_quantized:
            return self.c(count)
        scale, kind = self.scale(x) * self.scale(weights), "qint64" if self.kind == "qint16" else "qint32"
        return self.const(self.random.uniform(-1, 1, count) / scale, kind, q=(scale, 0))

    def inner(self, name, /, *inputs, out=None, outputs=1, to=(-3, 4), q=None, options=None, **fields):
        """An operator. `out` is the kind of its outputs or a list of tensors, and `to` their range.

        Lists among the inputs become int32 constants. `options` names the class that takes `fields`, or is bytes.
        """
        inputs = [-1 if each is None else self.const(each) if isinstance(each, list) else each for each in inputs]
        results = out if isinstance(out, list) else [self.tensor((), out, to, q) for _ in range(outputs)]
        is_custom, model = not name.isupper(), self.file.model
        code = getattr(schema.BuiltinOperator, "CUSTOM" if is_custom else name)
        version = 2 if name == "BROADCAST_TO" else 1
        model.operatorCodes.append(schema.OperatorCodeT(min(code, 127), name if is_custom else None, version, code))
        operator = schema.OperatorT(len(model.operatorCodes) - 1, inputs, results)
        operator.intermediates = fields.pop("intermediates", None)
        if is_custom:
            operator.customOptions = list(options or b"")
        elif options or fields:
            kind = f"{options or name.title().replace('_', '')}Options"
            union = "" if hasattr(schema.BuiltinOptions, kind) else "2"
            setattr(operator, f"builtinOptions{union}Type", getattr(getattr(schema, f"BuiltinOptions{union}"), kind))
            setattr(operator, f"builtinOptions{union}", getattr(schema, f"{kind}T")(**fields))
        self.stored.operators.append(operator)
        return results[0] if len(results) == 1 else results

    def op(self, name, /, *inputs, **keywords):
        """The same, with its outputs fetched."""
        results = self.inner(name, *inputs, **keywords)
        self.stored.outputs += results if isinstance(results, list) else [results]
        return results


def litert(content, kernels=OpResolverType.BUILTIN_REF):
    """A function from feeds to fetches, which keeps its state."""
    interpreter = Interpreter(model_content=content, experimental_op_resolver_type=kernels)

    def call(*feeds):
        for detail, feed in zip(interpreter.get_input_details(), feeds, strict=True):
            interpreter.resize_tensor_input(detail["index"], feed.shape)
        interpreter.allocate_tensors()
        for detail, feed in zip(interpreter.get_input_details(), feeds, strict=True):
            interpreter.set_tensor(detail["index"], feed)
        interpreter.invoke()
        return [interpreter.get_tensor(detail["index"]) for detail in interpreter.get_output_details()]

    return call


def assert_close(got, want, steps=0, message=""):
    """Integers may differ by `steps`."""
    assert (got.dtype, got.shape) == (want.dtype, want.shape), message
    if want.dtype.kind in "iub":
        np.testing.assert_allclose(got.astype(np.int64), want.astype(np.int64), 0, steps, err_msg=message)
    else:
        tolerance = 3e-2 if want.dtype.name == "bfloat16" else 5e-3 if want.dtype.itemsize == 2 else 2e-5
        got, want = got.astype(np.complex128), want.astype(np.complex128)
        size = np.median(abs(want)) if want.size else 0
        np.testing.assert_allclose(got, want, tolerance, tolerance * max(size, 0.1), err_msg=message)


def assert_matches(graph, steps=0, backend="numpy", calls=1, kernels=OpResolverType.BUILTIN_REF, **options):
    """Compare with LiteRT, and return the model. `steps` holds for quantized fetches, and may be one for each."""
    content = graph.file.content()
    reference, model = litert(content, kernels), tfcompile_py.compile(content, backend=backend, **options)
    makers = {output: operator for operator in graph.stored.operators for output in operator.outputs}
    for _ in range(calls):
        results = zip(model(*graph.feeds), reference(*graph.feeds), graph.stored.outputs, strict=True)
        for (got, want, index), allowed in zip(results, np.broadcast_to(steps, len(graph.stored.outputs)), strict=True):
            code = graph.file.model.operatorCodes[makers[index].opcodeIndex].builtinCode if index in makers else None
            name = next((name for name, value in vars(schema.BuiltinOperator).items() if value == code), "")
            assert_close(got, want, allowed if graph.stored.tensors[index].quantization else 0, f"{name} {graph.kind}")
    return model
