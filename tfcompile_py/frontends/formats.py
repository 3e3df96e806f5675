"""The table of formats, and the choice among them."""

from pathlib import Path
from typing import Any

from tfcompile_py.errors import GraphError
from tfcompile_py.frontends import stablehlo, tensorflow, tflite
from tfcompile_py.frontends.protocol import FrontEnd
from tfcompile_py.frontends.strangers import explain_file

# The first that recognises a model takes it.
FRONT_ENDS: dict[str, FrontEnd] = {
    "a .tflite file": tflite,
    "a StableHLO module or jax.export artifact": stablehlo,
    "a TensorFlow GraphDef, MetaGraph, SavedModel, function or Keras model": tensorflow,
}


def front_end_for(model: Any) -> FrontEnd:
    for front_end in FRONT_ENDS.values():
        if front_end.recognises(model):
            return front_end
    known = f"A model is {'; or '.join(FRONT_ENDS)}."
    if isinstance(model, Path):
        raise GraphError(f"{model} {explain_file(model) or f'is damaged, or is in no format that is known. {known}'}")
    hint = " Pass tf.function(f, input_signature=[tf.TensorSpec(shape, dtype), ...]) instead." * callable(model)
    raise GraphError(f"cannot compile an object of type {type(model).__name__}. {known}{hint}")
