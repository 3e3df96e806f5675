"""Prove from a `jax.export` artifact's symbolic module that each row of the results follows from that row alone.

`sizes` shows that the batch size only ever becomes a size, times a constant, and fences off every other use of it. The
module is then one template for all batches, which `proof` reads with a prime in the batch's place.
"""

import dataclasses
import itertools
from collections.abc import Mapping, Sequence

from jax import export

from tfcompile_py.errors import Error
from tfcompile_py.frontends.protocol import RowProof
from tfcompile_py.frontends.rows import divisors
from tfcompile_py.frontends.stablehlo import jax_export
from tfcompile_py.frontends.stablehlo.rows.proof import Proof
from tfcompile_py.frontends.stablehlo.rows.sizes import Fences
from tfcompile_py.ir import mlir
from tfcompile_py.limits import Limits

_LEAST_PRIME = 251  # Small enough that sizes still fit in 32 bits.


def prove_rows(source: export.Exported | bytes, shapes: Mapping[str, Sequence[int]], limits: Limits) -> RowProof:
    exported = jax_export.as_exported(source)

    def at(batch: int) -> dict[str, list[int]]:
        return {name: [batch if size < 0 else int(size) for size in shape] for name, shape in shapes.items()}

    has_batch = [-1 in shapes.get(name, ()) for name in jax_export.feed_names(exported)]
    module = mlir.parse_module(exported.mlir_module_serialized)
    fences = Fences(module, [has_batch[index] for index in exported.module_kept_var_idx])
    landmarks = tuple(sorted(fences.landmarks))
    if fences.obstacle:
        return RowProof(fences.obstacle, landmarks=landmarks)
    fenced = dataclasses.replace(exported, mlir_module_serialized=mlir.to_bytecode(module))
    try:
        one_row = jax_export.read_export(fenced, at(1), limits).body
        values = [*one_row.arguments, *(value for op in one_row.walk() for value in op.results)]
        sizes = {size for value in values for size in value.shape if size}
        primes = (number for number in itertools.count(_LEAST_PRIME) if len(divisors(number)) == 2)
        batch = next(prime for prime in primes if all(size % prime for size in sizes))
        program = jax_export.read_export(fenced, at(batch), limits)
    except Error as error:
        return RowProof(f"the model fails at other batch sizes ({error})", landmarks=landmarks)
    return dataclasses.replace(Proof(batch).of(program, has_batch), landmarks=landmarks)
