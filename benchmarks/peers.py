"""The other runtimes. Each call takes the caller's numpy arrays and returns a numpy array."""

from collections.abc import Callable
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path
from typing import Any

import tensorflow as tf

import tfcompile_py
from benchmarks import conversions
from benchmarks.models import Model
from benchmarks.timing import Call


@dataclass(frozen=True)
class Peer:
    title: str
    packages: tuple[str, ...]  # The runtime first, then its converter.
    prepare: Callable[..., Call]  # Takes the model and the threads; some also take a file to run instead.

    @property
    def version(self) -> str | None:
        """None if the peer is not installed."""
        try:
            versions = [metadata.version(package) for package in self.packages]
        except metadata.PackageNotFoundError:
            return None
        return versions[0]


def call_compiled(compiled: Any, inputs: tuple[Any, ...]) -> Call:
    return lambda: compiled(*inputs)[0]


def call_litert(model: Model, threads: int, path: Path | None = None) -> Call:
    from ai_edge_litert.interpreter import Interpreter

    interpreter = Interpreter(str(path or conversions.tflite_file(model)), num_threads=threads)  # XNNPACK by default.
    interpreter.allocate_tensors()
    indices = {detail["name"]: detail["index"] for detail in interpreter.get_input_details()}
    feeds = [(indices[name], value) for name, value in model.named_inputs.items()]
    output = interpreter.get_output_details()[0]["index"]
    set_tensor, invoke, get_tensor = interpreter.set_tensor, interpreter.invoke, interpreter.get_tensor

    def call() -> Any:
        for index, value in feeds:
            set_tensor(index, value)
        invoke()
        return get_tensor(output)

    return call


def call_onnxruntime(model: Model, threads: int, path: Path | None = None) -> Call:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 3
    options.add_session_config_entry("session.force_spinning_stop", "1")  # Between calls, not within them.
    session = onnxruntime.InferenceSession(path or conversions.onnx_file(model), options, ["CPUExecutionProvider"])
    outputs, feeds = [session.get_outputs()[0].name], model.named_inputs
    return lambda: session.run(outputs, feeds)[0]


def call_openvino(model: Model, threads: int, path: Path | None = None, keeps_float32: bool = True) -> Call:
    import openvino

    properties = {
        **({"INFERENCE_PRECISION_HINT": "f32"} if keeps_float32 else {}),  # It picks bfloat16 where the CPU has it.
        "PERFORMANCE_HINT": "LATENCY",
        "INFERENCE_NUM_THREADS": threads,
        "ENABLE_CPU_PINNING": False,
    }
    request = (
        openvino.Core().compile_model(path or conversions.onnx_file(model), "CPU", properties).create_infer_request()
    )
    # Sharing memory once avoids the copies, and most of the Python, of passing arrays to `infer`.
    for name, value in model.named_inputs.items():
        request.set_tensor(name, openvino.Tensor(value, shared_memory=True))
    output = request.get_output_tensor().data

    def call() -> Any:
        request.infer(share_outputs=True)
        return output

    return call


def _tensorflow(model: Model, threads: int) -> Call:
    """A session's callable: the same optimised graph as a `tf.function` runs, with less Python around it."""
    function = conversions.frozen(model)
    config = tf.compat.v1.ConfigProto(
        intra_op_parallelism_threads=threads,
        inter_op_parallelism_threads=-1,  # Run ops on the calling thread.
    )
    session = tf.compat.v1.Session(graph=function.graph, config=config)
    run = session.make_callable(function.outputs[0].name, [tensor.name for tensor in function.inputs])
    return lambda: run(*model.inputs)


def _jax(model: Model, threads: int) -> Call:
    """XLA takes a thread for each core that the process is pinned to."""
    return call_compiled(tfcompile_py.compile(model.function, backend="jax"), model.inputs)


def _iree(model: Model, threads: int) -> Call:
    from iree import runtime

    module = runtime.load_vm_flatbuffer_file(
        str(conversions.iree_file(model)), driver="local-sync" if threads == 1 else "local-task"
    )
    main, feeds = module["main"], [runtime.asdevicearray(module._context.config.device, x) for x in model.inputs]
    return lambda: main(*feeds).to_host()


PEERS = {
    "litert": Peer("LiteRT", ("ai-edge-litert",), call_litert),
    "onnxruntime": Peer("ONNX Runtime", ("onnxruntime", "tf2onnx"), call_onnxruntime),
    "openvino": Peer("OpenVINO", ("openvino", "tf2onnx"), call_openvino),
    "iree": Peer("IREE", ("iree-base-runtime", "iree-base-compiler"), _iree),
    "tensorflow": Peer("TensorFlow", ("tensorflow",), _tensorflow),
    "jax": Peer("JAX", ("jaxlib",), _jax),
}
