"""Replace the hashing of integers, which TensorFlow does through strings and sparse tensors, by arithmetic."""

from collections.abc import Mapping, Sequence
from functools import partial

from tfcompile_py.errors import GraphError
from tfcompile_py.frontends.tensorflow import graphs, hashes, substitution
from tfcompile_py.frontends.tensorflow.graphs import GraphDef, NodeDef, node_of
from tfcompile_py.frontends.tensorflow.hashes import U64
from tfcompile_py.frontends.tensorflow.tensorflow_import import tf

_BUCKET_OPS = ("StringToHashBucketFast", "StringToHashBucketStrong", "StringToHashBucket")
HASHING_OPS = (*_BUCKET_OPS, "SparseCross")

_INTEGERS = [dtype.as_datatype_enum for dtype in (tf.int8, tf.int16, tf.int32, tf.int64)]
_PLAIN_FORMAT = {"precision": -1, "width": -1, "scientific": False, "shortest": False, "fill": b""}


def replace_hashing(graph: GraphDef) -> None:
    for body in [graph.node, *(function.node_def for function in graph.library.function)]:
        nodes = {node.name: node for node in body}
        for node in body:
            if node.op in _BUCKET_OPS:
                _replace_bucket(graph, node, nodes)
            elif node.op == "SparseToDense":
                _replace_cross(graph, node, nodes)
    substitution.rename_outputs(graph)


def _printed_integers(tensor: str, nodes: Mapping[str, NodeDef]) -> tuple[str, int] | None:
    """Give the tensor, and its type, that some strings are the plain decimal text of."""
    node = nodes.get(node_of(tensor))
    while node is not None and node.op == "Identity":
        node = nodes.get(node_of(node.input[0]))
    if node is None or node.op != "AsString" or node.attr["T"].type not in _INTEGERS:
        return None
    attrs = {key: getattr(node.attr[key], node.attr[key].WhichOneof("value")) for key in _PLAIN_FORMAT}
    return (node.input[0], node.attr["T"].type) if attrs == _PLAIN_FORMAT else None


def _replace_bucket(graph: GraphDef, node: NodeDef, nodes: Mapping[str, NodeDef]) -> None:
    if not (integers := _printed_integers(node.input[0], nodes)):
        return
    hash_text = hashes.murmur_hash if node.op == "StringToHashBucket" else hashes.fingerprint
    if node.op == "StringToHashBucketStrong":
        if len(key := list(node.attr["key"].list.i)) != 2:
            raise GraphError(f"node '{node.name}' ({node.op}): attribute 'key' must have 2 numbers, not {len(key)}")
        hash_text = partial(hashes.sip_hash, key=key)
    count = U64(node.attr["num_buckets"].i)

    def bucket(numbers: tf.Tensor) -> tf.Tensor:
        return tf.cast(hash_text(hashes.decimal(numbers)) % count, tf.int64)

    substitution.set_call(node, substitution.add_function(graph, bucket, integers[1:]), integers[:1])


def _replace_cross(graph: GraphDef, node: NodeDef, nodes: Mapping[str, NodeDef]) -> None:
    """A cross of dense columns has every element, so making it dense again only arranges its values."""
    cross = nodes.get(node_of(node.input[0]))
    if cross is None or cross.op != "SparseCross" or {*map(node_of, node.input[:3])} != {cross.name}:
        return
    outputs = [tensor.partition(":")[2] or "0" for tensor in node.input[:3]]
    if outputs not in (["0", "2", "1"], ["output_indices:0", "output_shape:0", "output_values:0"]):
        return
    if not cross.attr["hashed_output"].b or cross.attr["N"].i or not cross.attr["dense_types"].list.type:
        return
    columns = list(zip(graphs.data_inputs(cross), cross.attr["dense_types"].list.type, strict=True))
    is_text = [dtype == tf.string.as_datatype_enum for _, dtype in columns]
    found = [_printed_integers(c[0], nodes) if text else c for c, text in zip(columns, is_text, strict=True)]
    if len(integers := [column for column in found if column]) == len(columns):
        key, count = cross.attr["hash_key"].i % (1 << 64), cross.attr["num_buckets"].i or tf.int64.max
        function = substitution.add_function(graph, partial(_cross, is_text, key, count), (c[1] for c in integers))
        substitution.set_call(node, function, [tensor for tensor, _ in integers])


def _cross(is_text: Sequence[bool], key: int, count: int, *columns: tf.Tensor) -> tf.Tensor:
    """Each row gives every combination of one feature from each column. An integer is its own fingerprint."""
    crossed = tf.constant([[key]], tf.uint64)
    for text, column in zip(is_text, columns, strict=True):
        column = tf.ensure_shape(column, [None, None])
        features = hashes.fingerprint(hashes.decimal(column)) if text else tf.cast(column, tf.uint64)
        pairs = hashes.joined(tf.expand_dims(crossed, 2), tf.expand_dims(features, 1))
        crossed = tf.reshape(pairs, [-1, tf.shape(pairs)[1] * tf.shape(pairs)[2]])
    return tf.cast(crossed % U64(count), tf.int64)
