"""Program -> Program with tasks: find the work that our kernels run better than XLA's."""

from dataclasses import replace

from tfcompile_py.claims.claim import claim_kernels
from tfcompile_py.claims.linalg import claim_factorizations
from tfcompile_py.ir import Program
from tfcompile_py.passes import simplify
from tfcompile_py.passes.siblings import merge_siblings


def optimize(program: Program, *, winograd: bool = True) -> Program:
    """Simplify, then claim. The argument is left as it was."""
    body = simplify(program.body)
    body = simplify(merged) if (merged := merge_siblings(body)) else body
    return replace(program, body=claim_factorizations(claim_kernels(body, winograd)))
