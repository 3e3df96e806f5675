import os
import shutil

import numpy as np
import pytest

from tests.support.building import command_line, needs, run
from tfcompile_py.frontends.tensorflow.tensorflow_import import tf


@pytest.mark.slow
@needs("taskset")
def test_files_do_not_depend_on_the_folder_cores_hash_seed_or_xla_flags(tmp_path):
    module = tf.Module()
    module.filters = tf.Variable(np.random.default_rng(0).standard_normal((3, 3, 16, 16), np.float32), name="filters")
    module.calls = tf.Variable(0, name="calls")

    @tf.function(input_signature=[tf.TensorSpec([1, 32, 32, 16], name="image"), tf.TensorSpec([], tf.int32, "steps")])
    def model(image, steps):
        x = tf.reshape(tf.nn.relu(tf.nn.conv2d(image, module.filters, 1, "SAME")), (-1, 16))
        _, x = tf.while_loop(lambda i, _: i < steps, lambda i, x: (i + 1, tf.sin(x) * 0.5 + tf.exp(-x)), (0, x))
        return {"sorted": tf.sort(x), "noise": tf.random.uniform([4]), "calls": module.calls.assign_add(1)}

    here, there = tmp_path / "here", tmp_path / "somewhere else"
    tf.saved_model.save(module, str(here / "model"), signatures=model)
    shutil.copytree(here, there)
    flags = ("--cpp_class", "Model", "--target_cpu", "native", "--threads", "2")
    assert command_line(here / "model", "--out_dir", here / "out", *flags) == 0
    one_core = ("taskset", "-c", str(min(os.sched_getaffinity(0))))
    xla_flags = "--xla_cpu_enable_fast_math=true --xla_dump_hlo_module_re=none --no_such_flag"
    run(
        *one_core, "tfcompile-py", "model", "--out_dir", "out", *flags, cwd=there, PYTHONHASHSEED=7, XLA_FLAGS=xla_flags
    )
    first, second = ({path.name: path.read_bytes() for path in (each / "out").iterdir()} for each in (here, there))
    assert first.keys() == second.keys()
    assert [name for name in first if first[name] != second[name]] == []
