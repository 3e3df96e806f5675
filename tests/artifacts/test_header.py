import ctypes
import re
import shutil
from pathlib import Path

import numpy as np
import pytest

import tfcompile_py
from tests.support import modules, programs
from tests.support.modules import tf
from tfcompile_py.abi import Layout, Routine
from tfcompile_py.artifacts.artifact import Artifact, Cpu
from tfcompile_py.artifacts.header import render_header, template
from tfcompile_py.ir.signature import Port, Signature, Variable

both_languages = pytest.mark.parametrize("language", programs.LANGUAGES)
FLOAT = np.dtype(np.float32)


def header_of(signature, source="model.pb", key=""):
    offsets = {variable.name: 64 * index for index, variable in enumerate(signature.variables)}
    layout = Layout("m", "0123abcd", (Routine(key, "m_run", signature),), 256, 64 * len(offsets), offsets, None)
    return render_header(Artifact("m", source, layout, (Cpu("x86_64-unknown-linux-gnu", "x86-64-v3", ""),)))


@both_languages
def test_three_models_live_in_one_program(language, tmp_path):
    for model in modules.arithmetic(), modules.counter(), modules.positives():
        model.save(tmp_path)
    source = """
    #include "arithmetic.h"
    #include "counter.h"
    #include "counter.h"
    #include "positives.h"
    int main(void) {
      static char workspace[ARITHMETIC_WORKSPACE_BYTES + COUNTER_WORKSPACE_BYTES + POSITIVES_WORKSPACE_BYTES];
      const float x[ARITHMETIC_FEED_X_COUNT] = {1, 0, 0, 0, -1, 2};
      const int32_t n = 3;
      float scaled[ARITHMETIC_FETCH_SCALED_COUNT], total, sums[2];
      int64_t places[12], shape[2];
      void *state = malloc(COUNTER_STATE_BYTES);

      if (arithmetic_run(x, &n, scaled, &total, workspace)) return 1;
      printf("%g %g, ", scaled[5], total);

      counter_reset(state);
      counter_var_total(state)[1] = 7;
      if (counter_run(x, sums, state, workspace) || counter_run(x, sums, state, workspace)) return 1;
      printf("%g %g %g, ", sums[0], sums[1], counter_var_total(state)[0]);
      counter_reset(state);
      printf("%g, ", counter_var_total(state)[1]);

      if (positives_run(x, places, shape, workspace)) return 1;
      printf("%d x %d ending %d", (int)shape[0], (int)shape[1], (int)places[3]);
      free(state);
      return 0;
    }"""
    assert programs.output(tmp_path, source, language) == "6 2, 12 7 12, 20, 2 x 2 ending 2"


def test_the_selftest_passes_and_a_header_of_another_build_fails_to_link(tmp_path):
    for factor in 2.0, 3.0:
        function = modules.traced(lambda x, factor=factor: x * factor, x=[2])
        tfcompile_py.compile(function, name="m", selftest=True).save(tmp_path / str(factor))
    source = (
        '#include "m.h"\nint main(void) { static char w[M_SELFTEST_BYTES]; printf("%d", m_selftest(w)); return 0; }'
    )
    assert programs.output(tmp_path / "2.0", source) == "0"
    shutil.copy(tmp_path / "3.0/m.o", tmp_path / "2.0")
    assert re.search("undefined.*m_selftest_", programs.build(tmp_path / "2.0", source).stderr, re.I | re.S)


@both_languages
def test_the_pool_gives_the_bits_of_one_thread(language, tmp_path):
    modules.wide_product()[0].save(tmp_path)
    source = """
    #include "tfcompile_pool.h"
    #include "wide.h"
    int main(void) {
      static float x[WIDE_FEED_X_COUNT], alone[WIDE_FEED_X_COUNT], shared[WIDE_FEED_X_COUNT];
      static char workspace[WIDE_WORKSPACE_BYTES];
      tfcompile_pool *pool = tfcompile_pool_create(WIDE_THREADS);
      for (int i = 0; i < WIDE_FEED_X_COUNT; ++i) x[i] = (float)(i % 17) / 17;
      if (wide_run(x, alone, workspace) || wide_run_parallel(x, shared, workspace, pool)) return 1;
      tfcompile_pool_destroy(pool);
      printf("%d %d", memcmp(alone, shared, sizeof alone), alone[0] != 0);
      return 0;
    }"""
    assert programs.output(tmp_path, source, language, ["-pthread"]) == "0 1"


def test_the_pool_runs_each_index_once_whoever_calls(tmp_path):
    (tmp_path / "pool.h").write_text(template("pool.h.j2").render())
    source = """
    #include <unistd.h>
    #include "pool.h"
    static void count(void *counts, int32_t index) { ++((int *)counts)[index]; }
    static void *hammer(void *shared) {
      tfcompile_pool *pool = shared;
      for (int round = 0; round < 20000; ++round) {
        int counts[8] = {0}, size = round % 8;
        if (round % 5000 == 0) usleep(10000);
        pool->parallel_for(pool->context, size, count, counts);
        for (int i = 0; i < 8; ++i) if (counts[i] != (i < size)) abort();
      }
      return NULL;
    }
    int main(void) {
      tfcompile_pool *pool = tfcompile_pool_create(3);
      pthread_t rival;
      pthread_create(&rival, NULL, hammer, pool);
      hammer(pool);
      pthread_join(rival, NULL);
      tfcompile_pool_destroy(pool);
      return puts("done") < 0;
    }"""
    assert programs.output(tmp_path, source, flags=["-O2", "-pthread"]) == "done\n"


@both_languages
def test_names_stay_text(language, tmp_path):
    names = [
        "*/ #error",
        "/*",
        'a"b',
        "a\nb\\",
        "a_b",
        "A_B",
        "a_b_2",
        "$(x);",
        "größe",
        "名前",
        "??/",
        "\u202e",
        "\udcff",
    ]
    names += ["class", "int", "NULL", "errno", "state", "workspace", "batch", "0", "", "__x"]
    dtypes = ["bool", "int8", "uint64", "float16", "bfloat16", "float64", "complex64"] * len(names)
    ports = tuple(Port(name, (2,), np.dtype(dtype)) for name, dtype in zip(names, dtypes, strict=False))
    signature = Signature(ports, ports, tuple(Variable(name, (), FLOAT) for name in names))
    (tmp_path / "m.h").write_text(header_of(signature, source="".join(names), key="".join(names)), "ascii")
    source = '#include <errno.h>\n#include "m.h"\nint main(void) { printf("%d", M_FEED_GROU00DFE_COUNT); return 0; }'
    assert programs.output(tmp_path, source, language) == "2"


def test_the_header_reads_as_recorded():
    feeds = (Port("mfcc", (1, 49, 10), FLOAT, "input/mfcc:0"),)
    fetches = (
        Port("scores", (1, 12), FLOAT, "scores:0"),
        Port("hits", (12,), np.dtype(np.int64), "Where:0", bounded=(0,)),
    )
    header = header_of(Signature(feeds, fetches, (Variable("memory", (16,), FLOAT),)))
    assert header == (Path(__file__).parent / "recorded/m.h").read_text()


def test_a_shared_library_exports_the_headers_function(tmp_path, monkeypatch):
    model = tfcompile_py.compile(modules.traced(lambda x: tf.exp(x), x=[]), name="2 é")
    model.save(tmp_path, shared=True)
    x, y, workspace = ctypes.c_float(1), ctypes.c_float(), ctypes.create_string_buffer(4096)
    library = ctypes.CDLL(next(tmp_path.glob("lib2 é.*")))
    assert library.m2_e_run(ctypes.byref(x), ctypes.byref(y), workspace) == 0
    assert y.value == pytest.approx(np.e)

    monkeypatch.setenv("CC", str(tmp_path / "absent"))
    with pytest.raises(tfcompile_py.ArtifactError, match="needs a C compiler"):
        model.save(tmp_path / "second", shared=True)
    assert not (tmp_path / "second").exists()
