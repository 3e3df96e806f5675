"""Each factorisation, checked by its residual on the target itself."""

import numpy as np
import pytest
import tensorflow as tf

import tfcompile_py
from tests.support.toolchains import RUN

SIZE = 19
MAIN = f"""
    #include "residuals.h"
    static char workspace[RESIDUALS_WORKSPACE_BYTES];
    int main(void) {{
        float a[{SIZE * SIZE}], errors[14];
        unsigned state = 1;
        for (int i = 0; i < {SIZE * SIZE}; i++) a[i] = ((state = state * 1103515245u + 12345u) >> 16) / 32768.f - 1;
        if (residuals_run(a, errors, workspace)) return 100;
        for (int i = 0; i < 14; i++) if (!(errors[i] < 1000)) return i + 1;
        return 0;
    }}
"""


def in_units_of_eps(a):
    def rebuilt(values, left, right):
        return tf.matmul(left * values, right, transpose_b=True)

    gram, thin = tf.matmul(a, a, transpose_b=True) / SIZE, a[:, :5]
    factor, (values, vectors) = tf.linalg.cholesky(gram), tf.linalg.eigh(gram)
    errors = [
        a @ tf.linalg.solve(a, a[:, :1]) - a[:, :1],
        rebuilt(1, factor, factor) - gram,
        tf.matmul(*tf.linalg.qr(a)) - a,
        rebuilt(values, vectors, vectors) - gram,
        rebuilt(*tf.linalg.svd(a)) - a,
        rebuilt(*tf.linalg.svd(thin)) - thin,
        factor @ tf.linalg.triangular_solve(factor, gram) - gram,
    ]
    eps = np.finfo(a.dtype.as_numpy_dtype).eps
    return [tf.cast(tf.reduce_sum(tf.abs(error)) / SIZE / eps, tf.float32) for error in errors]


@tf.function(input_signature=[tf.TensorSpec([SIZE, SIZE])], autograph=False)
def residuals(a):
    return tf.stack([*in_units_of_eps(a), *in_units_of_eps(tf.cast(a, tf.float64))])


@pytest.mark.slow
@pytest.mark.parametrize("name", ["aarch64", "armv7", "riscv64", "wasm32"])
def test_residuals_are_small(name, tmp_path):
    machine = RUN[name]
    machine.require()
    options = {"target": machine.triple, "target_cpu": machine.cpu, "target_features": machine.features}
    tfcompile_py.compile(residuals, name="residuals", **options).save(tmp_path)
    (tmp_path / "main.c").write_text(MAIN)
    assert machine.run(machine.link(tmp_path, "main.c", "residuals.o")) == 0
