"""A quick slice of the random networks, and checks that the generator can see a fault."""

import numpy as np
import pytest

from tests.networks import judging
from tests.networks.description import Layer, Network
from tests.networks.generator import KINDS, generate
from tests.networks.running import Setup
from tests.support.toolchains import RUN
from tfcompile_py.kernels import formula

QUICK = range(100, 130)


def assert_right(networks, setup):
    verdicts = zip(networks, judging.check(networks, setup), strict=True)
    reports = [judging.report(network, verdict, setup) for network, verdict in verdicts if verdict.fault]
    assert not reports, "\n".join(reports)


def test_seeded_networks():
    assert_right(list(map(generate, QUICK)), Setup())


def test_seeded_networks_of_any_height_and_width():
    assert_right([generate(seed, is_named=True) for seed in QUICK[:12]], Setup())


@pytest.mark.slow
@pytest.mark.parametrize("machine", [None, RUN["aarch64"]], ids=["host", "aarch64"])
def test_every_kind_of_layer(machine):
    if machine:
        machine.require()
    networks = [Network((2, 5, 7, 17), "normal", [Layer(kind, seed)]) for seed, kind in enumerate(KINDS)]
    assert_right(networks, Setup({"target": machine and machine.triple}))


def test_a_planted_fault_is_found_and_shrunk(monkeypatch):
    monkeypatch.setitem(formula.FUNCTIONS, "tanh", formula.Function(lambda x: x * 0.999))
    culprit = Layer("dense", 0, {"weights": "normal", "activated": True, "activation": "tanh", "width": 16})
    network = Network((1, 1, 1, 16), "normal", [culprit, Layer("transpose", 0, {"back": 0})])
    assert "where TensorFlow has" in judging.check([network], Setup())[0].fault
    small = judging.shrink(network, lambda candidate: judging.check([candidate], Setup())[0].fault, attempts=2)
    assert [layer.kind for layer in small.layers] == ["dense"]


def test_rounding_at_an_edge_is_told_from_a_fault():
    network = Network((1, 2, 2, 3), "whole", [Layer("mask", 0, {"form": "floor", "limit": 0.0})])
    images = [network.feeds(call)[0] for call in range(2)]
    tipped = judging.judge(network, [[np.floor(image * (1 - 1e-6))] for image in images], 1e-4)
    assert tipped == judging.Verdict(is_sensitive=True)
    assert judging.judge(network, [[image + 5] for image in images], 1e-4).fault


def test_a_printed_network_can_be_read_back():
    assert eval(str(generate(0))) == generate(0)
