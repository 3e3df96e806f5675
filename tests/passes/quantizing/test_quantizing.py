"""Quantizing on request: what is stored, how near the results are, and that integers have the same bits everywhere."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import tfcompile_py
from tests.support.networks import NETWORKS, exported, relative_error, samples_for
from tests.support.optimized import CPUS, noise
from tfcompile_py import ConfigError


def object_bytes(model, folder):
    model.save(folder)
    return (folder / "model.o").stat().st_size


@pytest.mark.parametrize("name", NETWORKS)
def test_calibrated_networks_are_near_and_have_the_interpreters_bits(name):
    function, shape, is_exact = NETWORKS[name]
    samples = samples_for(shape)
    options = {"activation_type": "int8", "calibration": samples}
    reference = tfcompile_py.compile(exported(function, shape), backend="numpy", **options)
    (expected,) = reference(*samples[0])
    assert 1e-4 < relative_error(expected, function(*samples[0])) < 0.06
    for cpu in CPUS if is_exact else CPUS[:1]:
        (result,) = tfcompile_py.compile(exported(function, shape), target=cpu, **options)(*samples[0])
        if is_exact:
            np.testing.assert_array_equal(result, expected)
        assert relative_error(result, expected) < 0.01


@pytest.mark.parametrize("name", NETWORKS)
def test_ranges_taken_at_run_time_follow_the_input(name):
    function, shape, _ = NETWORKS[name]
    model = tfcompile_py.compile(exported(function, shape), activation_type="int8")
    for x in (noise(*shape), noise(*shape) * 3 + 1, np.zeros(shape, np.float32)):
        assert relative_error(model(x)[0], function(x)) < 0.04


@pytest.mark.parametrize(
    ("weight_type", "bits", "error"), [("bf16", 16, 4e-3), ("f16", 16, 5e-4), ("int8", 8, 0.015), ("int4", 4.5, 0.1)]
)
def test_weights_take_their_bits_and_a_tied_table_is_stored_once(weight_type, bits, error, tmp_path):
    table, hidden = noise(4096, 512) / 20, noise(512, 512) / 20

    def decoder(ids):
        return jnp.tanh(jnp.asarray(table)[ids] @ hidden) @ table.T

    ids = np.int32([0, 4095, 17])
    module = jax.export.export(jax.jit(decoder))(ids)
    model = tfcompile_py.compile(module, weight_type=weight_type)
    assert 0 < relative_error(model(ids)[0], decoder(ids)) < 1.5 * error
    assert (
        relative_error(model(ids)[0], tfcompile_py.compile(module, weight_type=weight_type, backend="numpy")(ids)[0])
        < 1e-5
    )
    assert object_bytes(model, tmp_path) < 1.05 * (table.size * max(bits, 8) + hidden.size * bits) / 8


@pytest.mark.parametrize("options", [{}, {"activation_type": "int8"}], ids=["float32", "integers"])
def test_a_tied_table_is_stored_once_in_any_arithmetic(options, tmp_path):
    table = noise(2048, 256)
    ids = np.int32([5, 2047, 99999, 0])

    def decoder(ids):
        return jnp.take(table, ids, axis=0, mode="clip") @ table.T

    model = tfcompile_py.compile(jax.export.export(jax.jit(decoder))(ids), **options)
    assert relative_error(model(ids)[0], decoder(ids)) < (0.02 if options else 1e-5)
    assert object_bytes(model, tmp_path) < 1.15 * table.size * (1 if options else 4)


@pytest.mark.parametrize("weight_type", ["bf16", "int8", "int4"])
def test_an_embedding_by_itself(weight_type, tmp_path):
    table, ids = noise(3000, 96), np.int32([[0, 2999], [7, 7]])
    module = jax.export.export(jax.jit(lambda ids: jnp.asarray(table)[ids] + 1))(ids)
    native, numpy = (
        tfcompile_py.compile(module, weight_type=weight_type, backend=each) for each in ("native", "numpy")
    )
    np.testing.assert_allclose(native(ids)[0], numpy(ids)[0], atol=1e-6)
    assert object_bytes(native, tmp_path) < 1.3 * table.size * {"bf16": 2, "int8": 1, "int4": 0.5}[weight_type]


def two_layers(x):
    with jax.named_scope("body"):
        x = jax.nn.relu(x @ noise(64, 48))
    with jax.named_scope("head"):
        return x @ noise(48, 40)


def test_keep_float_spares_the_nodes_that_it_names():
    x, module = noise(4, 64), exported(two_layers, (4, 64))

    def error(*patterns):
        model = tfcompile_py.compile(
            module, activation_type="int8", calibration=[[x]], keep_float=patterns, backend="numpy"
        )
        return relative_error(model(x)[0], two_layers(x))

    assert error("head/*", "body") < 1e-6 < error("head/*") < error()
    with pytest.raises(ConfigError, match=r"'haed/\*' matches no node.*head/dot_general"):
        error("haed/*")


def test_weights_that_float16_cannot_hold_are_named():
    with pytest.raises(ConfigError, match=r"dot_general' has weights up to .* which f16 cannot hold"):
        tfcompile_py.compile(exported(lambda x: x @ (noise(64, 48) * 1e6), (1, 64)), weight_type="f16")


GOOD = noise(4, 64)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"calibration": []}, "calibration is empty: there is no sample for feed 'x'"),
        ({"calibration": [[GOOD], [GOOD[:, :9]]]}, r"sample 1: feed 'x' takes shape \[4,64\], not \[4,9\]"),
        ({"calibration": [[GOOD], [GOOD], [GOOD * np.nan]]}, "sample 2: feed 'x' holds NaN"),
        ({"calibration": [[GOOD * np.inf]]}, "NaN or infinity at node"),
        ({"calibration": [[]]}, "sample 0: no value is given for feed 'x'"),
        ({"calibration": [[GOOD, GOOD]]}, "sample 0: got 2 arguments for 1 feeds"),
        ({"calibration": [{"y": GOOD}]}, "sample 0: no value is given for feed 'x'"),
        ({"calibration": 3}, "must be a list of samples"),
        ({"calibration": [[GOOD]], "activation_type": None}, "add --activation_type int8"),
        ({"weight_type": "bf16"}, "use --weight_type int8"),
        ({"weight_type": "int3"}, "must be one of 'bf16'"),
        ({"keep_float": "head", "activation_type": None}, "nothing is quantized"),
    ],
)
def test_bad_options_and_samples_are_named(options, message):
    with pytest.raises(ConfigError, match=message):
        tfcompile_py.compile(exported(two_layers, (4, 64)), **{"activation_type": "int8", "backend": "numpy"} | options)


def test_samples_come_as_lists_mappings_files_and_folders(tmp_path):
    stack, module = noise(3, 4, 64), exported(two_layers, (4, 64))
    np.save(tmp_path / "stack.npy", stack.astype(np.float64))
    (tmp_path / "each").mkdir()
    for index, sample in enumerate(stack):
        np.savez(tmp_path / "each" / f"{index}.npz", x=sample)
    forms = [[[x] for x in stack], stack, ({"x": x} for x in stack), tmp_path / "stack.npy", str(tmp_path / "each")]
    first, *others = (
        tfcompile_py.compile(module, activation_type="int8", calibration=form, backend="numpy")(GOOD)[0]
        for form in forms
    )
    assert all(np.array_equal(first, other) for other in others)


def test_biases_make_up_for_rounded_weights():
    """All the weights but one round to zero, and the inputs are far from it."""
    weights = np.full((200, 16), 0.003, np.float32)
    weights[0] = 1
    samples = [[np.random.default_rng(seed).uniform(0.9, 1, (4, 200)).astype(np.float32)] for seed in range(4)]
    model = tfcompile_py.compile(
        exported(lambda x: x @ weights + 1, (4, 200)), activation_type="int8", calibration=samples[1:]
    )
    np.testing.assert_allclose(model(*samples[0])[0], samples[0][0] @ weights + 1, atol=0.02)
