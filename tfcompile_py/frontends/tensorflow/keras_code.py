"""Find the places where a Keras file's config holds code or names some, before Keras is given the file.

Keras 3 guards itself, in its safe mode. Keras 2 imports any module and calls any TensorFlow function that a config
names, so there only what is known to be part of a network passes.
"""

import re
from collections.abc import Iterator
from functools import cache
from types import ModuleType
from typing import Any

from tfcompile_py.frontends.tensorflow import op_defs
from tfcompile_py.frontends.tensorflow.graphs import NodeDef
from tfcompile_py.frontends.tensorflow.refusals import outside_effect

# isort: split
from tensorflow.python.util.tf_export import get_symbol_from_name

_KERAS_MODULE = re.compile(r"builtins|(tf_)?keras(\.(?!.*__main__)[\w.]+)?")
_NETWORK_PARTS = ("layers", "activations", "initializers", "regularizers", "constraints", "mixed_precision")
_TRAINING_PARTS = ("optimizers", "losses", "metrics")
_UNLISTED_CLASSES = {
    *("Functional", "Model", "Sequential", "Policy", "AddLoss", "AddMetric", "TensorSpec"),
    *("TFOpLambda", "SlicingOpLambda", "TensorFlowOpLayer"),
}
_ARITHMETIC_MODULE = re.compile(
    r"tensorflow\.python\.(framework\.(constant_op|tensor_conversion)|ops\.(signal\.\w+|linalg\.linalg_impl|"
    r"tensor_getitem_override|override_binary_operator|tensor_math_operator_overrides|"
    r"(gen_)?(array|bitwise|check|clip|embedding|image|linalg|manip|math|nn|sort|special_math|spectral)_(ops|impl)\w*))"
)


def stored_code(config: Any, keras2: ModuleType | None) -> Iterator[str]:
    """Describe each place. `keras2` is tf_keras, if that will read the file."""
    # Keras drops the outermost compile_config, since it is told not to compile.
    pending: list[tuple[str, Any]] = [("the model", {**config, "compile_config": None})]
    while pending:
        place, item = pending.pop()
        if isinstance(item, dict):
            if isinstance(item.get("config"), dict) and "name" in item["config"]:
                place = f"layer {item['config']['name']!r}"
            if finding := _bytecode(item) or (keras2 and _named_code(item, keras2)):
                yield f"{place} {finding}"
            item = list(item.values())
        if isinstance(item, list):
            pending += [(place, inner) for inner in reversed(item)]


def _bytecode(item: dict[str, Any]) -> str | None:
    kinds = [value for key, value in item.items() if key == "class_name" or key.endswith("_type")]
    return "holds a Python function" if "__lambda__" in kinds or "lambda" in kinds else None


def _named_code(item: dict[str, Any], keras2: ModuleType) -> str | None:
    for key in ("vocabulary", "vocabulary_file"):
        if isinstance(item.get(key), str):
            return f"reads the file {item[key]!r}"
    kind, config, module = item.get("class_name"), item.get("config", {}), item.get("module")
    if kind is not None and module is not None:
        name = config if kind == "function" else item.get("spec_name") if kind == "__typespec__" else kind
        registered = item.get("registered_name") or name
        is_users = keras2.saving.get_registered_object(str(name if kind == "function" else registered)) is not None
        is_keras = _KERAS_MODULE.fullmatch(str(module)) or (name, module) == ("TensorSpec", "tensorflow")
        if not is_users and not (is_keras and {str(name), str(registered)} <= _known_names(keras2)):
            return f"names {module}.{name}"
    if kind in ("InstanceMethod", "InstanceProperty", "ClassMethod"):
        return "calls a method by its name"
    if kind in ("TFOpLambda", "SlicingOpLambda") and not _is_arithmetic(str(config["function"])):
        return f"calls tf.{config['function']}"
    if kind == "TensorFlowOpLayer":
        node = NodeDef(op=config["node_def"]["op"])
        definition = op_defs.op_def(node, {})
        if definition is None or definition.is_stateful or outside_effect(node):
            return f"runs the op {node.op}"
    return None


@cache
def _known_names(keras2: ModuleType) -> set[str]:
    """Keras' classes and activations. Its other functions, such as `deserialize`, would lead to further code."""
    parts = {part: vars(getattr(keras2, part)) for part in (*_NETWORK_PARTS, *_TRAINING_PARTS)}
    classes = {name for members in parts.values() for name, member in members.items() if isinstance(member, type)}
    functions = {name for name in parts["activations"] if name[0] != "_"} - {"get", "serialize", "deserialize"}
    return classes | functions | _UNLISTED_CLASSES


def _is_arithmetic(symbol: str) -> bool:
    """A layer whose arguments are all constants runs while the model is loaded."""
    module = getattr(get_symbol_from_name(symbol), "__module__", "")
    return "raw_ops" not in symbol and bool(_ARITHMETIC_MODULE.fullmatch(module))
