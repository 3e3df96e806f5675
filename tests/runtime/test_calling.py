import array
import gc
import inspect
import pickle
import sys
import weakref

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tfcompile_py
from tests.support import modules
from tests.support.modules import tf
from tfcompile_py import InputError
from tfcompile_py.runtime.arguments import convert

X = np.arange(6, dtype=np.float32).reshape(2, 3)
N = np.array(2, np.int32)
every_backend = pytest.mark.parametrize("backend", ["native", "numpy", "jax"])


def misaligned(values):
    raw = np.zeros(values.nbytes + 1, np.uint8)
    view = raw[1:].view(values.dtype).reshape(values.shape)
    view[...] = values
    return view


class DLPackOnly:
    def __init__(self, values):
        self.__dlpack__, self.__dlpack_device__ = values.__dlpack__, values.__dlpack_device__


@every_backend
def test_results_index_unpack_and_have_names(backend):
    results = modules.arithmetic(backend)(X, N)
    scaled, total = results
    assert results["scaled"] is results[0] is scaled and results[-1] is total
    assert_array_equal(scaled, 2 * X, strict=True)
    assert_array_equal(total, np.float32(15), strict=True)
    assert list(dict(pickle.loads(pickle.dumps(results)))) == ["scaled", "total"]
    with pytest.raises(KeyError, match="'scaled', 'total'"):
        results["sum"]


@pytest.mark.parametrize(
    "x",
    [
        X.tolist(),
        [[0, 1, 2], [3, 4, 5]],
        np.asfortranarray(X),
        np.repeat(X, 2, axis=1)[:, ::2],
        X.astype(">f4"),
        X.astype(np.int8),
        X.astype(ml_dtypes.bfloat16),
        misaligned(X),
        memoryview(array.array("f", range(6))).cast("B").cast("f", [2, 3]),
        DLPackOnly(X),
        tf.constant(X),
    ],
    ids=lambda x: type(x).__name__,
)
def test_anything_that_fits_is_accepted(x):
    assert_array_equal(modules.arithmetic()(x, 2)[0], 2 * X)


def test_lists_of_large_integers_stay_exact():
    assert convert([2**64 - 1, 1], np.dtype(np.uint64), "seed").tolist() == [2**64 - 1, 1]


def test_feeds_go_by_name_in_any_order():
    model = modules.arithmetic()
    for results in model(X, n=N), model(n=N, x=X), model(n=2, x=X):
        assert_array_equal(results[0], 2 * X)


@pytest.mark.parametrize(
    ("positional", "named", "message"),
    [
        ([X.T, N], {}, r"feed 'x' takes shape \[2,3\], not \[3,2\]"),
        ([X.ravel(), N], {}, r"feed 'x' takes shape \[2,3\], not \[6\]"),
        ([X.astype(float), N], {}, "feed 'x' takes float32, and float64 cannot be cast"),
        ([X, np.array(2)], {}, "feed 'n' takes int32, and int64 cannot be cast"),
        ([X, 2.5], {}, "feed 'n' takes int32, but was given floats"),
        ([X, 2**31], {}, "feed 'n' takes int32, which cannot hold the value 2147483648"),
        ([[[1e300] * 3] * 2, N], {}, "feed 'x' takes float32, which cannot hold"),
        ([[[1, 2], [3]], N], {}, "feed 'x' cannot be read as an array"),
        ([None, N], {}, "feed 'x' takes an array of float32, but was given NoneType"),
        (["x.npy", N], {}, "feed 'x' takes an array of float32, but was given str"),
        ([X], {}, "no value is given for feed 'n'"),
        ([X, N, N], {}, "3 arguments for 2 feeds"),
        ([X], {"x": X}, "feed 'x' is given twice"),
        ([X], {"m": N}, "there is no feed 'm'; the feeds are 'x', 'n'"),
    ],
)
def test_bad_arguments_name_the_feed(positional, named, message):
    with pytest.raises(InputError, match=message):
        modules.arithmetic()(*positional, **named)


@every_backend
@pytest.mark.parametrize("form", [tuple, list, lambda buffers: dict(zip(["scaled", "total"], buffers, strict=True))])
def test_out_buffers_are_filled_and_returned(backend, form):
    buffers = [np.zeros_like(X), np.zeros((), np.float32)]
    results = modules.arithmetic(backend)(X, N, out=form(buffers))
    assert results[0] is buffers[0] and results[1] is buffers[1]
    assert_array_equal(buffers[0], 2 * X)
    assert buffers[1] == 15


def test_out_may_be_the_feed_itself():
    model, kernel = modules.wide_product()
    x = modules.weights(192, 256)
    expected = np.tanh(x @ kernel)
    model(x, out=x)
    assert_allclose(x, expected, atol=1e-5)


def test_buffers_of_other_kinds_are_not_copied():
    buffer = array.array("f", [0] * 6)
    modules.arithmetic()(X, N, out={"scaled": memoryview(buffer).cast("B").cast("f", [2, 3])})
    assert buffer.tolist() == [0, 2, 4, 6, 8, 10]
    assert np.shares_memory(convert(DLPackOnly(X), X.dtype, "x"), X)


def test_bad_out_buffers_are_refused():
    good, total, frozen = np.zeros_like(X), np.zeros((), np.float32), np.zeros_like(X)
    frozen.flags.writeable = False
    for out, message in [
        (good, "1 buffers for 2 fetches"),
        ({"sum": total}, "no fetch 'sum'"),
        ((good.astype(float), total), r"must be float32\[2,3\], not float64\[2,3\]"),
        ((np.asfortranarray(good), total), "C-contiguous"),
        ((frozen, total), "writable"),
        ((good, np.float32(0)), "must be an array"),
        ((good, good[1, 1, ...]), "overlaps"),
    ]:
        with pytest.raises(InputError, match=message):
            modules.arithmetic()(X, N, out=out)


def test_ready_arrays_run_no_python_code():
    model, frames = modules.arithmetic(), []
    out = model(X, N)
    sys.setprofile(lambda frame, event, _: event == "call" and frames.append(frame.f_code.co_name))
    model(X, N), model(n=N, x=X), model(X, N, out=out)
    sys.setprofile(None)
    assert frames == []


def test_calls_leak_no_references():
    model, out = modules.arithmetic(), (np.zeros_like(X), np.zeros((), np.float32))
    watched = [X, X.dtype, out[0], type(model(X, N))]
    before = [sys.getrefcount(each) for each in watched]
    for _ in range(50):
        model(X, N), model(X, N, out=out)
    assert [sys.getrefcount(each) for each in watched] == before


def test_results_are_fresh_and_outlive_the_model():
    model = pickle.loads(pickle.dumps(modules.wide_product()[0]))
    x = modules.weights(192, 256)
    first, second, third = model(x)[0], model(-x)[0], model(x.tolist())[0]
    engine = weakref.ref(model._engine)
    del model
    gc.collect()
    assert engine() is None
    assert first.ctypes.data % 64 == third.ctypes.data % 64 == 0 and first.flags.writeable
    assert_allclose(first, -second, atol=1e-6)


@every_backend
def test_bounded_results_are_trimmed(backend):
    model = modules.positives(backend)
    assert model([[1, 0, 0], [0, -1, 2]])[0].tolist() == [[0, 0], [1, 2]]
    assert model(-X)[0].shape == (0, 2)


@every_backend
def test_state_is_kept_read_set_and_reset(backend):
    model = modules.counter(backend)
    model.reset()
    model([1, 2])
    assert model(np.ones(2, np.float32))[0].tolist() == model.state["total"].tolist() == [12, 23]
    assert pickle.loads(pickle.dumps(model))([0, 0])[0].tolist() == [12, 23]
    model.state["total"] = [0, 5]
    assert model([1, 1])[0].tolist() == [1, 6]
    with pytest.raises(InputError, match=r"variable 'total' has shape \[2\], not \[\]"):
        model.state["total"] = 1
    with pytest.raises(InputError, match="the variables are 'total'"):
        model.state["sum"] = [1, 2]
    model.reset()
    assert model.state["total"].tolist() == [10, 20]


@pytest.mark.parametrize("backend", ["native", "numpy"])
def test_random_state_advances_and_resets(backend):
    model = tfcompile_py.compile(modules.traced(lambda: tf.random.uniform([8])), backend=backend)
    first, second = model()[0], model()[0]
    model.reset()
    assert (first != second).all() and (model()[0] == first).all()


def test_repr_shows_the_signature_and_target():
    assert inspect.signature(modules.network("mlp")).bind(X, out=X)
    text = repr(modules.network("mlp"))
    assert "x: float32[batch,6]" in text and "float32[batch,3]" in text
    assert tfcompile_py.target.resolve_targets()[0].cpu in text


def test_auto_falls_back_with_the_reason_and_saves_no_object(tmp_path, monkeypatch):
    function = modules.traced(lambda x: -x, x=[2])
    assert tfcompile_py.compile(function, backend="auto").backend == "native"

    def refuse(*_, **__):
        raise tfcompile_py.UnsupportedError("no such kernel")

    monkeypatch.setattr(tfcompile_py.codegen, "build_object", refuse)
    with pytest.raises(tfcompile_py.UnsupportedError):
        tfcompile_py.compile(function)
    with pytest.warns(RuntimeWarning, match="numpy back end, because no such kernel"):
        model = tfcompile_py.compile(function, backend="auto")
    assert model.backend == "numpy" and model([1, 2])[0].tolist() == [-1, -2]
    with pytest.raises(tfcompile_py.ArtifactError, match="no native code to save: no such kernel"):
        model.save(tmp_path)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"backend": "gpu"}, "must be one of 'native'"),
        ({"threads": 0}, "threads must be from 1"),
        ({"threads": "2"}, "threads must be a whole number"),
        ({"batch_sizes": [0, 4]}, "1 or more"),
        ({"batch_sizes": [1, 4]}, "no feed's first dimension is open"),
        ({"shapes": [2]}, "must map feed names"),
        ({"shapes": {"x": 2}}, "must be a list of sizes"),
        ({"shapes": {"x": [2, None]}}, "only the first may be open"),
        ({"shapes": {"y": [2]}}, "'y'"),
        ({"name": "a/b"}, "without a slash"),
        ({"signature": 5}, "signature must be a string or a list"),
        ({"dump_dir": 5}, "dump_dir must be a path"),
        ({"limits": 5}, "must be a tfcompile_py.Limits"),
    ],
)
def test_bad_options_are_explained(options, message):
    with pytest.raises(tfcompile_py.ConfigError, match=message):
        tfcompile_py.compile(modules.traced(lambda x: -x, x=[2]), **options)
