import importlib.util

import numpy as np
import pytest
from setuptools import Distribution

from tests.support.building import needs
from tfcompile_py.frontends.tensorflow.tensorflow_import import tf
from tfcompile_py.integration.setuptools import BuildExt, ModelExtension

pytestmark = needs("cc")


@pytest.fixture(scope="module")
def package(tmp_path_factory):
    """A model with state, two signatures, two shapes and a result of data-dependent size, built in place."""
    folder = tmp_path_factory.mktemp("package")
    module = tf.Module()
    module.total = tf.Variable(np.uint8(5), name="total")
    add = tf.function(lambda step: {"total": module.total.assign_add(step)}, [tf.TensorSpec([], tf.uint8, "step")])
    pick = tf.function(lambda x: {"large": x[x > tf.cast(module.total, tf.float32)]}, [tf.TensorSpec([None], name="x")])
    tf.saved_model.save(module, str(folder / "saved"), signatures={"add": add, "pick": pick})
    options = {"signature": ["add", "pick"], "shapes": {"x": [[2], [3]]}, "target": None}
    extension = ModelExtension("counter", folder / "saved", **options)
    command = BuildExt(Distribution({"ext_modules": [extension], "package_dir": {"": str(folder)}}))
    command.inplace, command.build_lib = True, str(folder / "build")
    command.ensure_finalized()
    command.run()
    spec = importlib.util.spec_from_file_location("counter", folder / "counter.py")
    loaded = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(loaded)
    return loaded


def test_state_signatures_and_shapes(package):
    model = package.Model()
    pick = model.signatures["pick"]
    assert model(step=2)["total"] == model.state["total"] == 7
    assert pick([6, 9, 8])[0].tolist() == [9, 8]
    assert package.Model().state["total"] == 5
    model.reset()
    assert pick(np.float32([6, 0, 1, 0])[::2])["large"].tolist() == [6]


@pytest.mark.parametrize(
    ("key", "values", "message"),
    [
        ("add", [300], "'step' takes uint8"),
        ("add", [1.5], "'step' takes uint8"),
        ("pick", [np.zeros(2)], "'x' takes float32"),
        ("pick", [[1, 2, 3, 4]], r"takes \[\[2\]\] or \[\[3\]\]"),
        ("pick", [], r"takes \['x'\]"),
    ],
)
def test_wrong_arguments(package, key, values, message):
    with pytest.raises(ValueError, match=message):
        package.Model().signatures[key](*values)
