import jax
import numpy as np
import pytest
from click.testing import CliRunner

import tfcompile_py
from tests.support.networks import exported
from tests.support.optimized import noise
from tfcompile_py.cli.verify_command import command
from tfcompile_py.kernels import formula


def network(x):
    with jax.named_scope("calm"):
        x = jax.nn.relu(x @ noise(64, 48))
    with jax.named_scope("spiky"):
        spike = np.zeros((48, 40), np.float32)
        spike[0] = 300  # It meets zeros, and leaves few steps for the other weights.
        return (x * (np.arange(48) > 0)) @ (noise(48, 40) + spike)


SAMPLES = [[x] for x in noise(4, 8, 64)]


@pytest.mark.parametrize("options", [{"weight_type": "int8"}, {"activation_type": "int8", "calibration": SAMPLES}])
def test_the_report_gives_the_error_and_the_layer_to_keep(options):
    report = tfcompile_py.verify(exported(network, (8, 64)), **options)
    (error,), (worst, share) = report.loss.errors.values(), next(iter(report.loss.layers.items()))
    assert report and error > 0.1 and "spiky" in worst and share > 0.9
    assert worst in str(report) and f"{error:.2%}" in str(report)
    assert not tfcompile_py.verify(exported(network, (8, 64)), tolerance=0.2, **options)
    kept = tfcompile_py.verify(exported(network, (8, 64)), tolerance=0.2, keep_float=[worst], **options)
    assert kept and max(kept.loss.errors.values()) < 0.03


def test_a_fault_in_a_kernel_is_not_taken_for_the_cost_of_quantizing(monkeypatch):
    monkeypatch.setitem(formula.FUNCTIONS, "at_least", formula.Function(lambda x, limit: abs(x)))
    assert not tfcompile_py.verify(exported(network, (8, 64)), weight_type="bf16")


def test_the_command_takes_a_file_of_samples(tmp_path):
    (tmp_path / "model.jax").write_bytes(exported(network, (8, 64)).serialize())
    np.savez(tmp_path / "samples.npz", x=noise(4, 8, 64))
    flags = ["--activation_type", "int8", "--calibration", str(tmp_path / "samples.npz"), "--keep_float", "spiky/*"]
    result = CliRunner().invoke(command, [str(tmp_path / "model.jax"), *flags])
    assert result.exit_code == 0 and "calm/dot_general" in result.output and "spiky" not in result.output
