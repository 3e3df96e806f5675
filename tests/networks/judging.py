"""Compare compiled networks with eager TensorFlow, and shrink those that differ."""

import copy
from dataclasses import dataclass, replace

import numpy as np

from tests.networks.generator import build
from tests.networks.running import CALLS, run_compiled
from tfcompile_py.frontends.tensorflow.tensorflow_import import tf

_DISTURBED_RUNS = 12


@dataclass(frozen=True)
class Verdict:
    fault: str = ""
    is_sensitive: bool = False  # Beyond the tolerance, but TensorFlow's own results move as far when disturbed.


def _expected(network, call, **keywords):
    return [result.numpy() for result in build(network, *map(tf.constant, network.feeds(call)), **keywords)]


def _excess(got, want, tolerance):
    """How far the worst element is beyond the tolerance, which follows its size and that of its tensor."""
    allowed = tolerance * (np.abs(want) + np.sqrt(np.mean(np.square(want, dtype=float))) + 0.01)
    return np.nan_to_num(np.abs(got - want) - allowed, nan=np.inf).max()


def _sensitivity(network, call, expected, tolerance):
    """How far each result moves when every layer's numbers are off by a tenth of the tolerance. Zeros stay zeros."""
    generator, moves = np.random.default_rng(0), np.zeros(len(expected))

    def disturb(x):
        return x * (1 + generator.uniform(-0.1, 0.1, x.shape) * tolerance).astype(np.float32)

    for _ in range(_DISTURBED_RUNS):
        pairs = zip(_expected(network, call, disturb=disturb), expected, strict=True)
        moves = np.maximum(moves, [np.abs(moved - want).max() for moved, want in pairs])
    return moves


def judge(network, results, tolerance):
    verdict = Verdict()
    for call in CALLS:
        expected, moves = _expected(network, call), None
        for index, (got, want) in enumerate(zip(results[call], expected, strict=True)):
            place = f"call {call}, result {index}"
            if got.shape != want.shape:
                return Verdict(f"{place}: the shape is {got.shape}, not {want.shape}")
            if (excess := _excess(got, want, tolerance)) > 0:
                moves = _sensitivity(network, call, expected, tolerance) if moves is None else moves
                if not excess <= 2 * moves[index]:
                    at = np.unravel_index(np.argmax(np.nan_to_num(np.abs(got - want), nan=np.inf)), want.shape)
                    return Verdict(f"{place}: {got[at]} at {list(map(int, at))}, where TensorFlow has {want[at]}")
                verdict = Verdict(is_sensitive=True)
    return verdict


def check(networks, setup):
    """A verdict for each network."""
    try:
        results = run_compiled(networks, setup)
    except Exception as error:  # A refusal or a crash is a finding too.
        verdicts = [check([network], setup)[0] for network in networks] if len(networks) > 1 else []
        fault = Verdict(f"{type(error).__name__}: {str(error)[:500]}")
        return verdicts if any(verdict.fault for verdict in verdicts) else [fault] * len(networks)
    return [judge(network, result, setup.tolerance) for network, result in zip(networks, results, strict=True)]


def _simpler(network):
    layers, plainest = network.layers, {}
    for index in reversed(range(len(layers)) if len(layers) > 1 else []):
        yield replace(network, layers=layers[:index] + layers[index + 1 :])
    _expected(network, 0, plainest=plainest)
    for index, layer in enumerate(layers):
        for name, plain in plainest[index].items():
            if layer.choices[name] != plain:
                changed = replace(layer, choices=layer.choices | {name: plain})
                yield replace(network, layers=[*layers[:index], changed, *layers[index + 1 :]])
    for axis, size in enumerate(network.shape):
        for smaller in sorted({1, size // 2, size - 1} - {0, size}):
            yield replace(network, shape=(*network.shape[:axis], smaller, *network.shape[axis + 1 :]))


def shrink(network, fails, attempts=80):
    """A network as small as `attempts` calls of `fails` can find."""
    tried = set()
    while len(tried) < attempts:
        untried = (each for each in map(copy.deepcopy, _simpler(network)) if str(each) not in tried)
        if (candidate := next(untried, None)) is None:
            break
        tried.add(str(candidate))
        if fails(candidate):
            network = candidate
    return network


def report(network, verdict, setup):
    """Describe a fault, with the smallest network that shows one."""
    if not check([network], setup)[0].fault:
        return f"{verdict.fault}\nonly beside the other networks of its group:\n{network}"
    small = shrink(network, lambda candidate: check([candidate], setup)[0].fault)
    return f"{check([small], setup)[0].fault}\n{small}"
