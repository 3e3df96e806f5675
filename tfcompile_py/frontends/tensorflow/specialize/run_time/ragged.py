"""Ragged tensors whose rows depend on data."""

from tfcompile_py.frontends.tensorflow.specialize.expansions.rules import check, known
from tfcompile_py.frontends.tensorflow.specialize.run_time.table import Node, treats
from tfcompile_py.frontends.tensorflow.specialize.scratch.padding import (
    Array,
    Padded,
    bounds_of,
    data_of,
    filled,
    full,
    padded,
    positions,
    resized,
    sizes_of,
)
from tfcompile_py.frontends.tensorflow.specialize.scratch.sizes import at_most, bound_of, entries_of, same, settled
from tfcompile_py.frontends.tensorflow.specialize.scratch.trace import UnknownShape
from tfcompile_py.frontends.tensorflow.tensorflow_import import tf


@treats("RaggedTensorToTensor", axes="Any, with one ragged axis", takes=[1, 3, 4], sized_by=[3])
def ragged_to_dense(node: Node, shape: tf.Tensor, values: Array, default: tf.Tensor, *parts: Array) -> Array:
    kinds, wanted, (count, *inner) = node.attrs["row_partition_types"], entries_of(shape), sizes_of(values)
    if not isinstance(values, Padded) and all(known(part) is not None for part in parts):
        return node(shape, values, default, *parts)
    if kinds == ["ROW_SPLITS"]:
        splits, rows = tf.cast(data_of(parts[0]), tf.int32), settled(sizes_of(parts[0])[0] - 1)
    elif kinds == ["FIRST_DIM_SIZE", "VALUE_ROWIDS"]:
        rows = settled(parts[0])
        lengths = tf.math.unsorted_segment_sum(
            full(bounds_of(parts[1]), 1, tf.int32), filled(parts[1], -1), bound_of(rows)
        )
        splits = tf.pad(tf.cumsum(lengths), [[1, 0]])
    else:
        raise UnknownShape("it has several ragged axes whose sizes depend on data. Make it dense axis by axis.")
    starts, lengths = splits[:-1], filled(padded(splits[1:] - splits[:-1], [rows]), 0)
    longest = at_most(tf.reduce_max(tf.pad(lengths, [[0, 1]])), count)
    given = [*wanted, *[-1] * (2 + len(inner))]
    check(
        all(same(size, -1) or same(size, own) for own, size in zip(inner, given[2:], strict=False)),
        "it resizes a dense dimension",
    )
    sizes = [own if same(size, -1) else size for own, size in zip([rows, longest], given, strict=False)]
    height, width = map(bound_of, sizes)
    starts, lengths = (resized(x, [height])[:, None] for x in (starts, lengths))
    table = tf.concat([tf.broadcast_to(default, [1, *bounds_of(values)[1:]]), data_of(values)], 0)
    return padded(
        tf.gather(table, tf.where(positions(width) < lengths, starts + positions(width) + 1, 0)), [*sizes, *inner]
    )
