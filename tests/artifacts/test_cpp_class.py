import importlib.util
from pathlib import Path

import pytest

import tfcompile_py
from tests.support.building import command_line, needs, run_cpp, shape, write_model
from tfcompile_py.artifacts.cpp_class import split_class_name
from tfcompile_py.frontends.tensorflow.tensorflow_import import tf

pytestmark = needs("c++")


def compile_class(folder, cpp_class, build, config, *flags):
    path = write_model(folder, cpp_class.rpartition(":")[2].lower(), build, config)
    assert command_line("--config", path, "--cpp_class", cpp_class, "--out_dir", folder, *flags) == 0


def matmul(tf):
    x, y = (tf.compat.v1.placeholder(tf.float32, name=name) for name in ("x_hold", "y_hold"))
    tf.matmul(x, y, name="x_y_prod")


def matmul_config(rows, depth, columns):
    return f"""
        feed {{ id {{ node_name: "x_hold" }} {shape(rows, depth)} name: "x" }}
        feed {{ id {{ node_name: "y_hold" }} {shape(depth, columns)} }}
        fetch {{ id {{ node_name: "x_y_prod" }} name: "x_y_prod" }}"""


def updates(tf):
    x, y = (tf.Variable(0.0, name=name) for name in "xy")
    done = []
    for _ in range(3):
        with tf.control_dependencies(done):
            done = [x.assign_sub(0.1 * (x + y))]
    with tf.control_dependencies(done):
        tf.identity(x, name="result")


UPDATES_CONFIG = """
    fetch { id { node_name: "result" } }
    variable { node_name: "y" type: DT_FLOAT readonly: true }
    variable { node_name: "x" type: DT_FLOAT }"""


def test_programs_written_for_upstream_build_unchanged(tmp_path):
    compile_class(tmp_path, "::foo::bar::MatMulComp", matmul, matmul_config(2, 3, 2), "--gen_name_to_index")
    compile_class(tmp_path, "Updates", updates, UPDATES_CONFIG)
    source = r"""
        #include <algorithm>
        #include <type_traits>
        #include "matmulcomp.h"
        #include "updates.h"
        using foo::bar::MatMulComp;
        static_assert(MatMulComp::kNumArgs == 2 && MatMulComp::kNumResults == 1 && MatMulComp::ArgSize(1) == 24, "");
        static_assert(Updates::kNumArgs == 2 && Updates::kNumResults == 2 && Updates::kNumVariables == 2, "");
        static_assert(!std::is_copy_constructible<MatMulComp>::value, "");
        static_assert(std::is_same<decltype(Updates().var_y_data()), const float*>::value, "");
        namespace tensorflow = foo;  // This fails if the headers declare that namespace.

        void matmul() {
          MatMulComp matmul;
          const float args[12] = {1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12};
          std::copy(args + 0, args + 6, matmul.arg0_data());
          std::copy(args + 6, args + 12, matmul.arg1_data());
          matmul.set_thread_pool(nullptr);
          EXPECT(matmul.Run() && matmul.error_msg() == "");
          const MatMulComp& seen = matmul;
          EXPECT(seen.result0(0, 0) == 58 && seen.result0(0, 1) == 64 && seen.result_x_y_prod(1, 0) == 139);
          EXPECT(seen.result0_data()[3] == 154 && seen.result_data(0) == seen.result_x_y_prod_data());
          EXPECT(seen.arg_x(1, 2) == 6 && seen.arg1(2, 1) == 12 && seen.arg_data(1) == seen.arg1_data());
          EXPECT(seen.arg0_size() == 24 && seen.arg_x_count() == 6 && seen.result_size(0) == 16);
          EXPECT(reinterpret_cast<uintptr_t>(seen.arg1_data()) % 64 == 0);
          EXPECT(seen.HasNameIndices() && seen.LookupArgIndex("x") == 0 && seen.LookupResultIndex("x_y_prod") == 0);
          EXPECT(seen.LookupArgIndex("y_hold") == -1 && seen.LookupArgIndex("") == -1);
          EXPECT(seen.GetArgName(0) == std::string("x") && !seen.GetArgName(2) && !seen.GetResultName(-1));
          EXPECT(!seen.hlo_profiling_enabled() && !seen.profile_counters() && !matmul.set_batch_size(2));

          MatMulComp borrowing(MatMulComp::AllocMode::RESULTS_PROFILES_AND_TEMPS_ONLY);
          borrowing.set_arg_x_data(args);
          EXPECT(!borrowing.Run() && !borrowing.error_msg().empty());
          borrowing.set_arg1_data(args + 6);
          EXPECT(borrowing.Run() && borrowing.error_msg().empty() && borrowing.result0(1, 1) == 154);
          MatMulComp moved(std::move(borrowing));
          EXPECT(moved.Run() && moved.arg0_data() == args && moved.result0(1, 1) == 154);
        }

        void variables() {
          const float y = 1;
          Updates owning;
          owning.var_x() = 2;
          owning.set_var_y_data(&y);
          EXPECT(owning.Run() && std::fabs(owning.var_x() - 1.187) < 1e-6);
          EXPECT(owning.Run() && std::fabs(owning.result0() - 0.594322) < 1e-6);
          EXPECT(owning.num_args() == 2 && owning.num_results() == 2 && owning.num_variables() == 2);
          EXPECT(owning.result_data(1) == owning.var_x_data() && owning.result_size(1) == 4);
          EXPECT(!owning.HasNameIndices() && owning.LookupVariableIndex("x") == 1);

          float x = 2;
          Updates borrowing(Updates::AllocMode::RESULTS_PROFILES_AND_TEMPS_ONLY);
          borrowing.set_var_x_data(&x);
          borrowing.set_var_y_data(&y);
          EXPECT(borrowing.Run() && std::fabs(x - 1.187) < 1e-6);
          borrowing.ResetState();
          EXPECT(x == 0 && y == 1 && owning.var_x() != 0);
        }

        int main() { matmul(); variables(); }"""
    run_cpp(tmp_path, source, "-fno-exceptions", "-fno-rtti")


def test_any_batch_bounded_results_random_state_and_threads(tmp_path):
    def irregular(tf):
        tf.identity(tf.transpose(tf.where(tf.compat.v1.placeholder(tf.bool, name="mask"))), name="places")
        tf.random.uniform([], name="draw")

    irregular_config = f"""
        feed {{ id {{ node_name: "mask" }} {shape(2, 3)} }}
        fetch {{ id {{ node_name: "places" }} }} fetch {{ id {{ node_name: "draw/RandomUniform" }} }}"""
    compile_class(tmp_path, "Irregular", irregular, irregular_config)
    wide = tf.function(lambda x: x @ tf.ones((512, 512)), [tf.TensorSpec([None, 512], name="x")])
    tfcompile_py.compile(wide, batch_sizes=[1, 64], threads=2, name="rows").save(tmp_path, cpp_class="Rows")
    source = r"""
        #include "irregular.h"
        #include "rows.h"
        static void backwards(void* used, int32_t count, void (*task)(void*, int32_t), void* data) {
          *static_cast<bool*>(used) = true;
          while (count--) task(data, count);
        }
        int main() {
          Irregular irregular;
          irregular.arg0(0, 1) = irregular.arg0(1, 2) = true;
          EXPECT(irregular.Run() && irregular.result0_shape()[0] == 2 && irregular.result0_shape()[1] == 2);
          EXPECT(irregular.result0(0, 1) == 1 && irregular.result0(1, 0) == 1 && irregular.result0(1, 1) == 2);
          const float first = irregular.result1();
          EXPECT(irregular.Run() && irregular.result1() != first);
          irregular.ResetState();
          EXPECT(irregular.Run() && irregular.result1() == first);

          Rows rows;
          bool used = false;
          const tfcompile_pool pool = {backwards, &used};
          rows.set_thread_pool(&pool);
          for (int batch : {0, 3, 130, 2}) {
            EXPECT(rows.set_batch_size(batch));
            EXPECT(rows.arg0_count() == batch * 512 && rows.result_size(0) == batch * 2048);
            for (size_t row = 0; row < size_t(batch); ++row) rows.arg0(row, 7) = float(row + 1);
            EXPECT(rows.Run());
            for (size_t row = 0; row < size_t(batch); ++row) EXPECT(rows.result0(row, 511) == float(row + 1));
          }
          EXPECT(used && !rows.set_batch_size(-1));
        }"""
    run_cpp(tmp_path, source)


def test_signatures_share_state_and_names_stay_text(tmp_path):
    module = tf.Module()
    module.total = tf.Variable(5.0, name="sum/total")
    names = ["x", "x_size", "a/b", "a_b", '*/ "é"\n', "data", "class"]

    @tf.function(input_signature=[tf.TensorSpec([], name="step")])
    def add(step):
        return {"total": module.total.assign_add(step)}

    @tf.function(input_signature=[tf.TensorSpec([2], name="data")])
    def read(data):
        return {name: data * module.total + index for index, name in enumerate(names)}

    tf.saved_model.save(module, str(tmp_path / "counter"), signatures={"add": add, "read": read})
    tfcompile_py.compile(tmp_path / "counter", signature=["add", "read"]).save(tmp_path, cpp_class="app::Counter")
    source = r"""
        #include "counter.h"
        int main() {
          app::Counter counter;
          counter.run_add.arg_step() = 2;
          app::Counter_read& read = counter.run_read;
          read.arg_data_data()[1] = 10;
          EXPECT(counter.run_add.Run() && read.Run() && read.var_sum_total() == 7);
          EXPECT(read.result_x(1) == 70 && read.result_x_size() == 8 && read.result_x_size_data()[1] == 71);
          EXPECT(read.result_a_b_2(1) == 72 && read.result_a_b(1) == 73 && read.result_class(1) == 76);
          EXPECT(static_cast<float*>(read.result_data(size_t(read.LookupResultIndex("*/ \"é\"\n"))))[1] == 74);
        }"""
    run_cpp(tmp_path, source)


@pytest.mark.slow
def test_takes_tensorflows_own_types_beside_its_headers(tmp_path):
    compile_class(tmp_path, "Product", matmul, matmul_config(256, 256, 256), "--threads", 2)
    include = Path(importlib.util.find_spec("tensorflow").origin).with_name("include")
    source = r"""
        #define EIGEN_USE_THREADS
        #include "unsupported/Eigen/CXX11/Tensor"
        #include "tensorflow/compiler/tf2xla/xla_compiled_cpu_function.h"
        #include "product.h"
        int main() {
          Eigen::ThreadPool pool(2);
          Eigen::ThreadPoolDevice device(&pool, pool.NumThreads());
          Product product(tensorflow::XlaCompiledCpuFunction::AllocMode::RESULTS_PROFILES_AND_TEMPS_ONLY);
          EXPECT(product.arg0_data() == nullptr);
          const std::vector<float> ones(256 * 256, 1);
          product.set_arg0_data(ones.data());
          product.set_arg1_data(ones.data());
          product.set_thread_pool(&device);
          EXPECT(product.Run());
          for (int i = 0; i < product.result0_count(); ++i) EXPECT(product.result0_data()[i] == 256);
        }"""
    run_cpp(tmp_path, source, "-std=c++17", "-pthread", "-ffunction-sections", "-Wl,--gc-sections", "-isystem", include)


@pytest.mark.parametrize("name", ["", "a::", "a::::B", "a:B", "1a", "a::class", "Modèle", "A;", "A\n", "a::Run"])
def test_bad_class_names_are_refused(name):
    with pytest.raises(tfcompile_py.ConfigError, match="--cpp_class"):
        split_class_name(name)
