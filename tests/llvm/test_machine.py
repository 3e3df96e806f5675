"""From IR to an object: weights, units, and the instructions that are replaced on the way."""

import ctypes
import subprocess

import ml_dtypes
import numpy as np
import pytest

from tests.support.toolchains import RUN, require
from tfcompile_py.errors import LimitError, TargetError
from tfcompile_py.llvm.lowering import rewrite
from tfcompile_py.llvm.machine import WEIGHTS, Unit, Weights, emit_object
from tfcompile_py.runtime.jit import Library
from tfcompile_py.target import host_target, resolve_targets

HOST = host_target()
PLAIN = HOST.baseline()
SHORT = {"half": np.float16, "bfloat": ml_dtypes.bfloat16}
EVERY_PATTERN = np.arange(1 << 16, dtype=np.uint16)

COPY_WEIGHTS = f"""
@"{WEIGHTS}" = external constant [0 x i8], align 64
define void @copy(ptr %to) {{
  call void @llvm.memcpy.p0.p0.i32(ptr %to, ptr getelementptr (i8, ptr @"{WEIGHTS}", i32 128), i32 24, i1 false)
  ret void
}}
"""


def compile_one(source, name, target=HOST, weights=None):
    return emit_object([Unit(target, [source], [name])], [name], weights or Weights())


def apply(instruction, source, result, dtype, *arrays, target=PLAIN, lowered_for=None):
    """Run an instruction on `%x` and `%y` over whole arrays."""
    text = f"""
define void @each(ptr %xs, ptr %ys, ptr %results) {{
entry:
  br label %loop
loop:
  %i = phi i64 [0, %entry], [%next, %loop]
  %px = getelementptr {source}, ptr %xs, i64 %i
  %py = getelementptr {source}, ptr %ys, i64 %i
  %pr = getelementptr {result}, ptr %results, i64 %i
  %x = load {source}, ptr %px, align 1
  %y = load {source}, ptr %py, align 1
  %r = {instruction}
  store {result} %r, ptr %pr, align 1
  %next = add i64 %i, 1
  %more = icmp ult i64 %next, {len(arrays[0])}
  br i1 %more, label %loop, label %done
done:
  ret void
}}"""
    library = Library(compile_one(rewrite(text, lowered_for) if lowered_for else text, "each", target), ["each"])
    results = np.empty(arrays[0].shape, dtype)
    pointers = [ctypes.c_void_p(array.ctypes.data) for array in (arrays[0], arrays[-1], results)]
    ctypes.CFUNCTYPE(None)(library["each"])(*pointers)
    return results


def assert_same_floats(results, expected):
    """Down to the sign of zero."""
    results, expected = results.astype(np.float64), expected.astype(np.float64)
    np.testing.assert_array_equal(results, expected)
    np.testing.assert_array_equal(np.signbit(results[results == 0]), np.signbit(expected[results == 0]))


def test_weights_are_aligned_shared_and_never_folded():
    weights, last = Weights(), np.arange(1, 7, dtype=np.int32).reshape(2, 3).T
    offsets = [weights.add(array) for array in (np.ones(65, np.uint8), last, np.ones(65, bool), last.copy())]
    assert (offsets, weights.nbytes) == ([0, 128, 0, 128], 192)
    library, copied = Library(compile_one(COPY_WEIGHTS, "copy", weights=weights), ["copy"]), np.zeros((3, 2), np.int32)
    ctypes.CFUNCTYPE(None, ctypes.c_void_p)(library["copy"])(copied.ctypes.data)
    np.testing.assert_array_equal(copied, last)


def test_more_weights_than_code_can_reach_are_refused():
    weights = Weights()
    weights.nbytes = 3 << 30
    with pytest.raises(LimitError, match="3,221,225,472 bytes"):
        compile_one(COPY_WEIGHTS, "copy", weights=weights)


def test_units_may_reuse_names():
    def unit(entry, value):
        caller = f"declare i32 @kernel()\ndefine i32 @{entry}() {{\n %r = call i32 @kernel()\n ret i32 %r\n}}"
        return Unit(HOST, [caller], [entry], loops=[f"define i32 @kernel() {{\n ret i32 {value}\n}}"])

    library = Library(emit_object([unit("one", 1), unit("two", 2)], ["one", "two"], Weights()), ["one", "two"])
    assert [ctypes.CFUNCTYPE(ctypes.c_int32)(library[name])() for name in ("one", "two")] == [1, 2]


def test_avx512_vectors_are_not_split(tmp_path):
    require("llvm-objdump")
    source = """define void @square(ptr %p) {
        %x = load <16 x float>, ptr %p
        %y = fmul <16 x float> %x, %x
        store <16 x float> %y, ptr %p
        ret void
    }"""
    (tmp_path / "o").write_bytes(compile_one(source, "square", resolve_targets("x86_64-linux", "skylake-avx512")[0]))
    assert "vmulps\t%zmm" in subprocess.check_output(["llvm-objdump", "-d", tmp_path / "o"], text=True)


def test_an_abort_in_llvm_becomes_an_error(capfd):
    source = "define i32 @f() {\n %r = call i32 @llvm.arm.get.fpscr()\n ret i32 %r\n}"
    with pytest.raises(TargetError, match=r"LLVM cannot compile this model for wasm32.*Cannot select"):
        compile_one(source, "f", resolve_targets("wasm32-wasi")[0])
    assert capfd.readouterr() == ("", "")


@pytest.mark.slow
def test_windows_grows_its_stack_for_a_large_frame(tmp_path):
    windows = RUN["windows"]
    windows.require()
    source = """define i32 @deep(i32 %x) {
        %frame = alloca [300000 x i8]
        store volatile i32 %x, ptr %frame
        %r = load volatile i32, ptr %frame
        ret i32 %r
    }"""
    code = compile_one(source, "deep", resolve_targets(windows.triple)[0])
    assert b"chkstk" not in code
    (tmp_path / "deep.o").write_bytes(code)
    (tmp_path / "main.c").write_text("int deep(int); int main(void) { return deep(42); }")
    assert windows.run(windows.link(tmp_path, "main.c", "deep.o")) == 42


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("target", [PLAIN, HOST], ids=["baseline", "host"])
@pytest.mark.parametrize("name", SHORT)
class TestShortFloats:
    def test_every_value_widens_exactly(self, name, target):
        x = EVERY_PATTERN.view(SHORT[name])
        assert_same_floats(apply(f"fpext {name} %x to float", name, "float", np.float32, x, target=target), x)

    @pytest.mark.parametrize(("wide", "dtype"), [("float", np.float32), ("double", np.float64)])
    def test_narrowing_rounds_once_with_ties_to_even(self, name, target, wide, dtype):
        infinity = int(np.array(np.inf, SHORT[name]).view(np.uint16))
        below = EVERY_PATTERN[:infinity]
        steps = np.diff(below.view(SHORT[name]).astype(np.float64))
        ties = (below.view(SHORT[name]).astype(np.float64) + np.append(steps, steps[-1]) / 2).astype(dtype)
        x = np.concatenate([np.nextafter(ties, 0), ties, np.nextafter(ties, np.inf), [np.inf]], dtype=dtype)
        expected = np.concatenate([below, below + below % 2, below + 1, [infinity]]).astype(np.uint16).view(SHORT[name])
        x, expected = np.concatenate([x, -x, [np.nan]], dtype=dtype), np.concatenate([expected, -expected, [np.nan]])
        assert_same_floats(apply(f"fptrunc {wide} %x to {name}", wide, name, SHORT[name], x, target=target), expected)

    def test_arithmetic_on_vectors(self, name, target):
        x = EVERY_PATTERN.view(SHORT[name]).reshape(-1, 4)
        y, vector = np.random.default_rng(0).permutation(x), f"<4 x {name}>"
        assert_same_floats(apply(f"fmul contract {vector} %x, %y", vector, vector, x.dtype, x, y, target=target), x * y)


@pytest.mark.parametrize(("type_", "dtype"), [("float", np.float32), ("double", np.float64)])
def test_replaced_intrinsics_keep_their_meaning(type_, dtype):
    values = np.array([0.0, 0.3, 0.5, 1, 1.5, 2.5, 2**23 - 0.5, 2**23 + 1, 1e20, np.inf, np.nan], dtype)
    x, y = (grid.ravel() for grid in np.meshgrid(*[np.concatenate([values, -values])] * 2))
    (microcontroller,) = resolve_targets("thumbv7em-none-eabihf")

    def call(name, arguments):
        instruction = f"call {type_} @llvm.{name}.f{8 * x.itemsize}({arguments})"
        return apply(instruction, type_, type_, dtype, x, y, lowered_for=microcontroller)

    assert_same_floats(call("floor", f"{type_} %x"), np.floor(x))
    assert_same_floats(call("roundeven", f"{type_} %x"), np.rint(x))
    both, negative = f"{type_} %x, {type_} %y", np.signbit(x)
    assert_same_floats(call("maximum", both), np.where(x == y, np.where(negative, y, x), np.maximum(x, y)))
    assert_same_floats(call("minimum", both), np.where(x == y, np.where(negative, x, y), np.minimum(x, y)))
