"""Optimise small JAX functions, and compare what comes out with the interpreter on what went in."""

import numpy as np
from jax import lax

from tests.support.general_plans import garbage, run_plan
from tests.support.objects import Built, lower, source
from tfcompile_py import claims, interpreter
from tfcompile_py.kernels import plan_claimed
from tfcompile_py.target import resolve_targets

CPUS = [None, "x86-64-v3", "x86-64"] if resolve_targets()[0].architecture == "x86_64" else [None]


def noise(*shape):
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


def conv(x, w, stride=1, padding="SAME", dilation=1, spacing=1, groups=1):
    rank = x.ndim - 2
    letters = "DHW"[-rank:]
    numbers = (f"N{letters}C", f"{letters}IO", f"N{letters}C")
    return lax.conv_general_dilated(
        x, w, [stride] * rank, padding, [spacing] * rank, [dilation] * rank, numbers, groups
    )


def pool(x, size, stride, padding="SAME", combine=lax.max, initial=-np.inf):
    return lax.reduce_window(x, np.float32(initial), combine, (1, size, size, 1), (1, stride, stride, 1), padding)


def outline(block):
    """The names of the kernels and other ops, leaving out constants and reshapes."""
    ops = [op for op in block.ops if op.name not in ("constant", "reshape")]
    tasks = [op.attributes.get("task", op) for op in ops]
    return [getattr(task, "task", task).name for task in tasks]


def stored_bytes(block):
    """The size of each kernel's constants."""
    plans = [plan_claimed(op, resolve_targets()[0]) for op in block.ops if op.name == "claimed"]
    return [sum(constant.nbytes for constant in plan.constants) for plan in plans]


def assert_near(results, expected, tolerance=1e-5):
    for result, wanted in zip(results, expected, strict=True):
        assert result.shape == wanted.shape
        if wanted.dtype.kind in "iu":
            np.testing.assert_array_equal(result, wanted)
        result, wanted = (each.astype(complex if each.dtype.kind == "c" else float) for each in (result, wanted))
        scale = np.abs(wanted[np.isfinite(wanted)]).mean() if np.isfinite(wanted).any() else 0
        np.testing.assert_allclose(result, wanted, tolerance, tolerance * scale)


def check(function, *feeds, cpu=None, tolerance=1e-5, **options):
    """Returns the optimised body. Each kernel also runs alone, its parts in reverse order, between guard pages."""
    feeds = [noise(*feed) if isinstance(feed, tuple) else feed for feed in feeds]
    program = lower(function, *feeds)
    expected = interpreter.run(program, feeds, wide=True)
    optimized = claims.optimize(program, **options)
    (target,) = resolve_targets(cpu=cpu)
    seen = set()

    def run_kernel(op, operands, results):
        if op.name == "claimed" and op not in seen:
            seen.add(op)
            blank = [garbage(result.shape, result.dtype) for result in op.results]
            assert_near(run_plan(plan_claimed(op, target), target, operands, blank), results, 2 * tolerance)
        return results

    assert_near(interpreter.run(optimized, feeds, watch=run_kernel), expected, tolerance)
    if cpu is None:
        assert_near(Built(source(optimized))(*feeds), expected, tolerance)
    return optimized.body
