import numpy as np
import pytest
from numpy.testing import assert_allclose

import tfcompile_py
from tests.support import modules, programs
from tests.support.modules import tf

MOST_ROWS = 200
GUARDED = """
#include <sys/mman.h>
#include <unistd.h>
#include "NAME.h"

/* Memory that ends where a forbidden page begins, filled with NaNs. */
static void *guarded(size_t bytes) {
  size_t page = (size_t)getpagesize(), usable = (bytes + page - 1) / page * page;
  char *start = mmap(NULL, usable + page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (start == MAP_FAILED || mprotect(start + usable, page, PROT_NONE)) abort();
  return memset(start + usable - bytes, 0xff, bytes);
}

int main(void) {
  FILE *in = fopen("in.bin", "rb"), *out = fopen("out.bin", "wb");
  for (size_t rows = 0; rows <= MOST_ROWS; ++rows) {
    float *x = guarded(rows * IN_BYTES), *y = guarded(rows * OUT_BYTES);
    rewind(in);
    if (fread(x, IN_BYTES, rows, in) != rows) return 1;
    if (NAME_run((int64_t)rows, x, y, guarded(WORKSPACE)) != TFCOMPILE_OK) return 2;
    fwrite(y, OUT_BYTES, rows, out);
  }
  return fclose(out) || NAME_run(-1, NULL, NULL, NULL) != TFCOMPILE_BAD_ARGUMENT;
}
"""


@pytest.mark.parametrize("name", modules.NETWORKS)
def test_every_batch_gives_the_interpreters_rows(name, tmp_path):
    model, interpreted = modules.network(name), modules.network(name, "numpy")
    x = modules.RANDOM.standard_normal((MOST_ROWS, *model.feeds[0].shape[1:]), np.float32)
    expected = interpreted(x)[0]
    assert_allclose(expected, modules.NETWORKS[name]()(x), atol=1e-5)
    assert interpreted(x[:0])[0].shape == expected[:0].shape
    for rows in range(MOST_ROWS + 1):
        assert_allclose(model(x[:rows])[0], expected[:rows], atol=1e-5, strict=True)

    model.save(tmp_path)
    x.tofile(tmp_path / "in.bin")
    sizes = {"MOST_ROWS": MOST_ROWS, "IN_BYTES": x[0].nbytes, "OUT_BYTES": expected[0].nbytes}
    flags = [f"-D{macro}={size}" for macro, size in sizes.items()] + [f"-DWORKSPACE={name.upper()}_WORKSPACE_BYTES"]
    programs.output(tmp_path, GUARDED.replace("NAME", name), flags=flags)
    every_batch = np.concatenate([expected[:rows] for rows in range(MOST_ROWS + 1)])
    assert_allclose(np.fromfile(tmp_path / "out.bin", np.float32), every_batch.ravel(), atol=1e-5)


@pytest.mark.parametrize("backend", ["native", "numpy"])
def test_ports_without_the_batch_are_passed_whole(backend):
    function = modules.traced(lambda a, b, k: (a * k + b, -k), a=[None, 2], b=[None, 2], k=[2])
    model = tfcompile_py.compile(function, batch_sizes=[4], backend=backend)
    for rows in 0, 3, 9:
        a = modules.weights(9, 2)[:rows]
        scaled, negated = model(a, a, [1, 2])
        assert_allclose(scaled, a * [2, 3], rtol=1e-6)
        assert negated.tolist() == [-1, -2]
    with pytest.raises(tfcompile_py.InputError, match="feed 'b' has a batch of 8, but feed 'a' has one of 9"):
        model(a, a[1:], np.ones(2, np.float32))


def test_rows_that_mix_get_only_the_exact_sizes():
    function = modules.traced(lambda x: x - tf.reduce_mean(x, 0, name="batch_mean"), x=[None, 1])
    with pytest.warns(UserWarning, match="exactly 2, 3 .*batch_mean"):
        model = tfcompile_py.compile(function, batch_sizes=[3, 2])
    assert model([[1], [3]])[0].tolist() == [[-1], [1]]
    assert model(np.float32([[0], [0], [3]]))[0].ravel().tolist() == pytest.approx([-1, -1, 2])
    with pytest.raises(
        tfcompile_py.InputError, match=r"not compiled for 'x' \[4,1\]. It takes: 'x' \[2,1\]; 'x' \[3,1\]"
    ):
        model(np.zeros((4, 1), np.float32))


def test_a_size_without_a_proof_is_refused_and_the_advice_gets_it(tmp_path):
    function = modules.traced(lambda x: tf.strided_slice(x, [0], [100], name="first_rows") * 2, x=[None, 4])
    x = np.ones((130, 4), np.float32)
    with pytest.warns(UserWarning, match="exactly 1, 8, 64 .*first_rows.*--batch_sizes"):
        tfcompile_py.compile(function).save(tmp_path)
    model = tfcompile_py.load(tmp_path)
    assert model(x[:64])[0].shape == (64, 4)
    with pytest.raises(tfcompile_py.InputError, match=r"because node 'first_rows'.*add 130 to --batch_sizes"):
        model(x)
    with pytest.warns(UserWarning, match="exactly 130 "):
        model = tfcompile_py.compile(function, batch_sizes=[130], backend="numpy")
    assert_allclose(model(x)[0], 2 * x[:100], strict=True)


def test_a_graph_written_for_one_row_still_compiles():
    function = modules.traced(lambda x: tf.reshape(x, [4]), x=[None, 4])
    with pytest.warns(UserWarning, match="exactly 1 .*fails at other batch sizes"):
        model = tfcompile_py.compile(function, backend="numpy")
    assert model([[1, 2, 3, 4]])[0].tolist() == [1, 2, 3, 4]


def test_a_call_picks_among_several_shapes(tmp_path):
    function = modules.traced(lambda x, mask: tf.reduce_sum(x * mask, 1), x=[None, None], mask=[None, None])
    lengths = [[-1, 2], [-1, 3]]
    model = tfcompile_py.compile(function, shapes={"x": lengths, "mask": lengths}, batch_sizes=2, name="sum")
    for length in 2, 3:
        x = np.ones((5, length), np.float32)
        assert model(x, x)[0].tolist() == [length] * 5
    with pytest.raises(tfcompile_py.InputError, match=r"'x' \[batch,2\], 'mask' \[batch,2\]; 'x' \[batch,3\]"):
        model(x, x[:, :2])
    with pytest.raises(tfcompile_py.ConfigError, match="2 for 'x', 3 for 'mask'"):
        tfcompile_py.compile(function, shapes={"x": lengths, "mask": [*lengths, [-1, 4]]})

    model.save(tmp_path)
    source = """#include "sum.h"
    int main(void) {
      static char workspace[SUM_WORKSPACE_BYTES];
      float x[] = {1, 2, 3}, two, three;
      sum_run_Nx2(1, x, x, &two, workspace);
      sum_run(3, 1, x, x, &three, workspace);
      printf("%g %g", two, three);
      return sum_run(4, 1, x, x, &three, workspace) != TFCOMPILE_BAD_ARGUMENT;
    }"""
    assert programs.output(tmp_path, source) == "5 14"


def test_signatures_share_weights_and_state(tmp_path):
    module = tf.Module()
    module.kernel, module.seen = tf.Variable(modules.weights(256, 256)), tf.Variable(0.0, name="seen")
    signatures = {
        "learn": modules.traced(
            lambda x: {"seen": module.seen.assign_add(tf.reduce_sum(x @ module.kernel))}, x=[1, 256]
        ),
        "ask me": modules.traced(lambda y: {"answer": y @ module.kernel + module.seen}, y=[1, 256]),
    }
    tf.saved_model.save(module, tmp_path / "two", signatures)
    model = tfcompile_py.compile(tmp_path / "two", signature=["learn", "ask me"], shapes={"y": [1, 256]})
    x = modules.weights(1, 256)
    product = x @ module.kernel.numpy()
    model(x)
    assert_allclose(model.signatures["ask me"](y=x)["answer"], product + product.sum(), atol=1e-3)

    model.save(tmp_path)
    assert (tmp_path / "two.o").stat().st_size < 1.5 * module.kernel.numpy().nbytes
    assert all(f"int two_run_{key}(" in (tmp_path / "two.h").read_text() for key in ("learn", "ask_me"))
