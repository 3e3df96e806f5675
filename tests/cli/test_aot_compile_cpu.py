import platform
import re
import textwrap

import pytest

from tests.support.building import command_line, needs, run, run_cpp
from tfcompile_py.frontends.tensorflow.tensorflow_import import tf

pytestmark = needs("c++")

TRIPLE = f"{platform.machine()}-unknown-linux-gnu"
MLGO_CALLS = r"""
    #include <cstdio>
    #include <memory>
    #include "InlinerSizeModel.h"
    int main() {
      auto model = std::unique_ptr<llvm::InlinerSizeModel>(new llvm::InlinerSizeModel());
      auto argument = [&](std::string key) { return model->arg_data(size_t(model->LookupArgIndex("feed_" + key))); };
      auto* blocks = static_cast<int64_t*>(argument("callee_basic_block_count"));
      auto* discount = static_cast<float*>(argument("discount"));
      const int result = model->LookupResultIndex(std::string("fetch_") + "inlining_decision");
      if (model->LookupArgIndex("feed_step_type") < 0 || model->LookupArgIndex("feed_absent") != -1) return 1;
      for (int64_t count : {1, 100, 2}) {
        *blocks = count;
        *discount = 1;
        model->Run();
        std::printf("%d", int(*static_cast<int64_t*>(model->result_data(size_t(result)))));
      }
    }"""


@pytest.fixture(scope="module")
def policy(tmp_path_factory):
    """Inlines a callee of fewer than 10 blocks."""
    module = tf.Module()
    module.weights = tf.Variable([[1.0, 0.0], [0.0, 10.0]], name="policy/weights")
    types = {"callee_basic_block_count": tf.int64, "discount": tf.float32, "step_type": tf.int32}

    @tf.function(input_signature=[tf.TensorSpec([1], dtype, name) for name, dtype in types.items()])
    def action(blocks, discount, unused):
        features = tf.stack([tf.cast(blocks, tf.float32), discount], axis=1)
        return {"inlining_decision": tf.argmax(features @ module.weights, axis=1)}

    folder = tmp_path_factory.mktemp("policy")
    tf.saved_model.save(module, str(folder), signatures={"action": action})
    return folder


def aot_compile(model, prefix, cpp_class, *flags):
    required = ("--dir", model, "--tag_set", "serve", "--output_prefix", prefix, "--cpp_class", cpp_class)
    return command_line("aot_compile_cpu", *required, "--target_triple", TRIPLE, *flags)


def test_mlgos_command_and_calls(policy, tmp_path):
    flags = ("--multithreading", "false", "--signature_def_key", "action")
    assert aot_compile(policy, tmp_path / "InlinerSizeModel", "llvm::InlinerSizeModel", *flags) == 0
    for suffix in ("_metadata.o", "_constants.o", "_makefile.inc"):
        (tmp_path / f"InlinerSizeModel{suffix}").unlink()
    assert sorted(path.name for path in tmp_path.iterdir()) == ["InlinerSizeModel.h", "InlinerSizeModel.o"]
    assert run_cpp(tmp_path, MLGO_CALLS, "-fno-exceptions", "-fno-rtti") == "101"


@pytest.mark.slow
@needs("cmake", "make")
def test_a_build_like_llvms_needs_only_the_aot_path(policy, tmp_path):
    (tmp_path / "main.cc").write_text(MLGO_CALLS)
    project = f"""
        cmake_minimum_required(VERSION 3.20)
        project(host C CXX)
        set(TENSORFLOW_AOT_COMPILER "${{TENSORFLOW_AOT_PATH}}/../../../../bin/saved_model_cli" CACHE PATH "")
        include_directories(${{TENSORFLOW_AOT_PATH}}/include ${{CMAKE_BINARY_DIR}})
        add_subdirectory(${{TENSORFLOW_AOT_PATH}}/xla_aot_runtime_src runtime)
        install(TARGETS tf_xla_runtime EXPORT Exports ARCHIVE DESTINATION lib)
        install(EXPORT Exports DESTINATION lib)
        add_custom_command(OUTPUT InlinerSizeModel.o InlinerSizeModel.h
          COMMAND ${{TENSORFLOW_AOT_COMPILER}} aot_compile_cpu --dir {policy} --tag_set serve --signature_def_key action
            --output_prefix InlinerSizeModel --cpp_class llvm::InlinerSizeModel --target_triple {TRIPLE})
        add_executable(main main.cc InlinerSizeModel.o InlinerSizeModel.h)
        target_link_libraries(main tf_xla_runtime)"""
    (tmp_path / "CMakeLists.txt").write_text(textwrap.dedent(project))
    run("cmake", "-B", "build", f"-DTENSORFLOW_AOT_PATH={run('tfcompile-py', '--aot_path').strip()}", cwd=tmp_path)
    run("cmake", "--build", "build", cwd=tmp_path)
    run("cmake", "--install", "build", "--prefix", tmp_path / "installed", cwd=tmp_path)
    assert (tmp_path / "installed/lib/libtf_xla_runtime.a").exists()
    assert run(tmp_path / "build/main") == "101"


def test_one_class_for_each_batch_size_in_one_program(tmp_path):
    module = tf.Module()
    module.scale = tf.Variable(3.0, name="layer/scale")
    forward = tf.function(lambda z, a: {"out/y": z * module.scale - a})
    signatures = {
        f"bs{size}": forward.get_concrete_function(tf.TensorSpec([size, 2]), tf.TensorSpec([size, 1]))
        for size in (1, 4)
    }
    tf.saved_model.save(module, str(tmp_path / "model"), signatures=signatures)
    for key, flags in ("bs1", ("--multithreading", "True")), ("bs4", ("--variables_to_feed", "layer/scale")):
        assert (
            aot_compile(tmp_path / "model", tmp_path / key, f"aot::net_{key}", "--signature_def_key", key, *flags) == 0
        )
    source = r"""
        #include "bs1.h"
        #include "bs4.h"
        namespace tensorflow { enum class AllocMode { ALL, RESULTS_PROFILES_AND_TEMPS_ONLY }; }
        int main() {
          aot::net_bs1 one(tensorflow::AllocMode::ALL);
          aot::net_bs4 four(tensorflow::AllocMode::ALL);
          EXPECT(one.GetArgName(0) == std::string("feed_a") && four.GetArgName(0) == std::string("feed_a"));
          one.arg_feed_z(0, 1) = four.arg_feed_z(3, 1) = 5;
          one.arg_feed_a(0, 0) = four.arg_feed_a(3, 0) = 1;
          const float scale = 10;
          four.set_var_param_layer_scale_data(&scale);
          EXPECT(one.num_variables() == 0 && four.LookupVariableIndex("param_layer_scale") == 2);
          EXPECT(one.Run() && one.result_fetch_out_y(0, 1) == 14 && four.Run() && four.result_fetch_out_y(3, 1) == 49);
        }"""
    run_cpp(tmp_path, source)
    counts = re.findall(r"int (\w+\d)_count\(\) const \{\n\s*return (\d+);", (tmp_path / "bs4.h").read_text())
    assert counts == [("arg0", "4"), ("arg1", "8"), ("result0", "8")]


def test_an_unknown_signature_lists_the_known_ones(policy, tmp_path, capsys):
    assert aot_compile(policy, tmp_path / "out", "Model") == 1
    assert "action" in capsys.readouterr().err
    assert not list(tmp_path.iterdir())
