"""What holds for every rule: attributes are accounted for, and a refusal names its node."""

import numpy as np
import pytest

import tfcompile_py
from tests.support.rewrites import IMAGES, Case, raw_op, tf
from tfcompile_py.frontends.tensorflow import op_defs
from tfcompile_py.frontends.tensorflow.graphs import NodeDef
from tfcompile_py.frontends.tensorflow.specialize.expansions import RULES


def test_every_attribute_is_used_ignored_or_knowingly_refused():
    refused = {
        op: [attr.name for attr in rule.unread(op_defs.op_def(NodeDef(op=op), {}))] for op, rule in RULES.items()
    }
    assert {op: names for op, names in refused.items() if names} == {
        "ScatterNdNonAliasingAdd": ["bad_indices_policy"],
        "TridiagonalSolve": ["perturb_singular"],
        "_FusedConv2D": ["filter_format"],
        "_FusedConv3D": ["padding_list"],
    }


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda x, n: tf.math.segment_sum(x, n), "'SegmentSum' .* no known bound"),
        (lambda x, n: tf.raw_ops.ResizeArea(images=x, size=n + 1), "'size' must be known .* depends on '.*in1"),
        (
            lambda x, n: raw_op(
                "_FusedMatMul", [x[0, 0], x[0, 0]], T=tf.float32, num_args=0, transpose_a=True, fused_ops=["Odd"]
            ),
            "fused op 'Odd'",
        ),
        (lambda x, n: tf.math.special.dawsn(tf.math.special.spence(x)), r"(?s)\(Spence\).*\(Dawsn\)"),
    ],
)
def test_what_cannot_be_expanded_is_named(build, message):
    with pytest.raises(tfcompile_py.UnsupportedError, match=message):
        Case("refused", build, [IMAGES, np.int32([1, 2])]).compile()
