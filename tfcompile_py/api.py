"""The functions that Python users call."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tfcompile_py.limits import Limits
    from tfcompile_py.runtime.model import Model
    from tfcompile_py.verification import Report

_Path = str | os.PathLike[str]


def compile(
    model: Any = None,
    config: Any = None,
    *,
    signature: str | Iterable[str] | None = None,
    tags: str | Iterable[str] | None = None,
    checkpoint: _Path | None = None,
    allow_code: bool = False,
    shapes: Mapping[str, Any] | None = None,
    bounds: Mapping[str, int] | None = None,
    batch_sizes: int | Iterable[int] | None = None,
    stream: Mapping[str, int] | None = None,
    weight_type: str | None = None,
    activation_type: str | None = None,
    calibration: Any = None,
    keep_float: str | Iterable[str] | None = None,
    backend: str = "native",
    threads: int = 1,
    target: str | None = None,
    target_cpu: str | None = None,
    target_features: str | None = None,
    winograd: bool = True,
    external_weights: bool = False,
    selftest: bool = False,
    keep_program: bool = False,
    name: str | None = None,
    dump_dir: _Path | None = None,
    limits: "Limits | None" = None,
) -> "Model":
    """Compile a model, and return it ready to call or save.

    Args:
        model: The path of a GraphDef, MetaGraph, SavedModel, Keras file, .tflite file or StableHLO module; or a
            GraphDef, Keras model, tf.function or jax.export result. If omitted, it is looked for beside `config`.
        config: The feeds and fetches, as the path of a tf2xla.Config, such a message, or a `Config`.
        signature: The key of a SavedModel's signature, or several keys.
        tags: The tags of a SavedModel's graph, if it has several.
        checkpoint: The prefix of the checkpoint that holds a graph's variables.
        allow_code: Run the Python code that a Keras file holds or names, as in a Lambda layer. Only for trusted files.
        shapes: A shape, or a list of shapes, for each feed that has unknown dimensions. -1 first means any batch.
        bounds: For each name that stands for a size in `shapes`, the most that it may be.
        batch_sizes: The sizes from which any batch is put together.
        stream: For each feed that comes in chunks of its stated shape, the axis along which they follow each other.
        weight_type: Store the weights as "bf16", "f16", "int8" or "int4".
        activation_type: With "int8", multiply in integers. The weights are then "int8" unless stated.
        calibration: Samples from which to fix the activations' ranges: a list with each sample's feeds, or the path
            of an .npz file or a folder of them. Without it, ranges are taken at run time.
        keep_float: Patterns such as "head/*" for the nodes that are not quantized.
        backend: "native", "numpy", "jax", or "auto" for native if it works and otherwise numpy.
        threads: The most threads that one call uses.
        target: A CPU such as "x86-64-v3", several with commas, or a triple. The default is this machine.
        target_cpu: The CPU, when `target` is a triple.
        target_features: Features to add or take away, such as "+avx2,-fma".
        winograd: Allow Winograd convolution, which is faster but stores larger filters.
        external_weights: Keep the weights in a file of their own, outside the object, which retraining can replace.
        selftest: Add a C function that repeats a recorded check.
        keep_program: Let `save` store the program too, so that the numpy back end can load it anywhere.
        name: The stem of the saved files and of the C names.
        dump_dir: A folder that receives each stage's result.
        limits: Size limits other than the default ones.
    """
    from tfcompile_py import pipeline
    from tfcompile_py.options import Options

    options = Options.create(
        model,
        config,
        signature=signature,
        tags=tags,
        checkpoint=checkpoint,
        allow_code=allow_code,
        shapes=shapes,
        bounds=bounds,
        batch_sizes=batch_sizes,
        stream=stream,
        weight_type=weight_type,
        activation_type=activation_type,
        calibration=calibration,
        keep_float=keep_float,
        threads=threads,
        target=target,
        target_cpu=target_cpu,
        target_features=target_features,
        winograd=winograd,
        external_weights=external_weights,
        selftest=selftest,
        keep_program=keep_program,
        name=name,
        dump_dir=dump_dir,
        limits=limits,
    )
    return pipeline.make_model(options, backend)


def load(path: _Path, *, backend: str | None = None, weights: _Path | None = None) -> "Model":
    """Load a saved artifact, given its folder or its manifest. It is native code: trust it as you would a library.

    `backend` is "native", "numpy" if the program was kept, or "auto". The default is native, if there is an object.
    `weights` is the file to use in place of the artifact's own, if it was compiled with `external_weights`.
    """
    from tfcompile_py.artifacts.artifact import Artifact
    from tfcompile_py.runtime import backends
    from tfcompile_py.runtime.model import Model

    artifact = Artifact.from_path(Path(path), None if weights is None else Path(weights))
    return Model(backends.start_saved(artifact, backend))


def verify(
    model: Any = None,
    config: Any = None,
    *,
    inputs: Any = None,
    seed: int = 0,
    tolerance: float | None = None,
    **options: Any,
) -> "Report":
    """Compare TensorFlow, the interpreter and the native code on `inputs`, or on seeded ones.

    The other arguments are `compile`'s, except `backend`. The report is true if all agree, and prints as a table.
    """
    from tfcompile_py import verification
    from tfcompile_py.options import Options

    return verification.verify(Options.create(model, config, **options), inputs=inputs, seed=seed, tolerance=tolerance)
