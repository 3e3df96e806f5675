"""What streaming costs: against the whole sequence, and for a single sample from C."""

import subprocess
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf

import tfcompile_py
from benchmarks.models import SEED
from benchmarks.report import Table, ratio
from benchmarks.suites import Settings
from benchmarks.timing import TOLERANCE, WrongOutput

LENGTH = 4096
CHUNKS = (64, 256)
DILATIONS = tuple(1 << power for power in range(10))

# Writes the results of one pass over the signal, and then the nanoseconds that each further pass takes.
_TIMER = """
#define _POSIX_C_SOURCE 199309L
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include "timed.h"

static _Alignas(64) float in[LENGTH], out[LENGTH];
static _Alignas(64) char workspace[TIMED_WORKSPACE_BYTES + 1];
#if CHUNK < LENGTH
static _Alignas(64) char state[TIMED_STATE_BYTES];
#define RUN(at) timed_run(in + at, out + at, state, workspace)
#else
#define RUN(at) timed_run(in, out, workspace)
#endif

static double pass(void) {
  struct timespec start, end;
  clock_gettime(CLOCK_MONOTONIC, &start);
  for (int at = 0; at < LENGTH; at += CHUNK)
    if (RUN(at) != TFCOMPILE_OK) exit(1);
  clock_gettime(CLOCK_MONOTONIC, &end);
  return (end.tv_sec - start.tv_sec) * 1e9 + (end.tv_nsec - start.tv_nsec);
}

int main(int argc, char **argv) {
  if (argc != 2 || fread(in, sizeof in, 1, stdin) != 1) return 1;
#if CHUNK < LENGTH
  timed_reset(state);
#endif
  pass();
  fwrite(out, sizeof out, 1, stdout);
  for (double left = atof(argv[1]) * 1e9, took; left > 0; left -= took) fprintf(stderr, "%f\\n", took = pass());
  return 0;
}
""".lstrip()
_TURNS = 5


def _convolutions_and_gru(x: Any) -> Any:
    for dilation in DILATIONS[:8]:
        x = keras.layers.Conv1D(32, 3, padding="causal", dilation_rate=dilation, activation="relu")(x)
    return keras.layers.Dense(1)(keras.layers.GRU(32, return_sequences=True)(x))


def _amplifier(channels: int) -> Callable[[Any], Any]:
    """A WaveNet of the kind that imitates a guitar amplifier."""

    def layers(x: Any) -> Any:
        x, skips = keras.layers.Conv1D(channels, 1)(x), []
        for dilation in DILATIONS:
            skips.append(
                keras.layers.Conv1D(channels, 3, padding="causal", dilation_rate=dilation, activation="tanh")(x)
            )
            x += keras.layers.Conv1D(channels, 1)(skips[-1])
        return keras.layers.Conv1D(1, 1)(keras.layers.add(skips))

    return layers


def _traced(layers: Callable[[Any], Any]) -> Any:
    keras.utils.set_random_seed(SEED)
    audio = keras.Input((None, 1))
    model = keras.Model(audio, layers(audio))
    return tf.function(lambda audio: model(audio), [tf.TensorSpec([1, None, 1], name="audio")], autograph=False)


def _timer(settings: Settings, function: Any, chunk: int, folder: Path) -> Path:
    options = {"shapes": {"audio": [1, chunk, 1]}, "stream": {"audio": 1} if chunk < LENGTH else None}
    tfcompile_py.compile(function, name="timed", target=settings.target_cpu, **options).save(folder)
    (folder / "timer.c").write_text(_TIMER)
    sizes = f"-DLENGTH={LENGTH}", f"-DCHUNK={chunk}"
    subprocess.run(["cc", "-O2", *sizes, "timer.c", "timed.o", "-lm", "-o", "timer"], cwd=folder, check=True)
    return folder / "timer"


def _nanoseconds(settings: Settings, layers: Callable[[Any], Any], chunks: Sequence[int]) -> dict[int, float]:
    """The median for one sample, at each size of chunk. Taking turns spreads the machine's drift over all of them."""
    function, signal = _traced(layers), np.random.default_rng(SEED).standard_normal((1, LENGTH, 1), np.float32)
    expected = function(signal).numpy().ravel()
    passes: dict[int, list[float]] = {chunk: [] for chunk in chunks}
    with tempfile.TemporaryDirectory() as folder:
        timers = {chunk: _timer(settings, function, chunk, Path(folder, str(chunk))) for chunk in chunks}
        for chunk in list(chunks) * _TURNS:
            command = [str(timers[chunk]), str(settings.seconds / _TURNS)]
            done = subprocess.run(command, input=signal.tobytes(), capture_output=True, check=True)
            error = np.abs(np.frombuffer(done.stdout, np.float32) - expected).max() / np.abs(expected).max()
            if not error <= TOLERANCE:
                raise WrongOutput(f"chunks of {chunk} are off by {error:.1e} of the largest output")
            passes[chunk] += map(float, done.stderr.split())
    return {chunk: float(np.median(times)) / LENGTH for chunk, times in passes.items()}


def streams(settings: Settings) -> Table:
    rows = []
    for name, layers, chunks in (
        ("8 dilated convolutions and a GRU, 32 channels", _convolutions_and_gru, CHUNKS),
        *((f"Amplifier, dilations to 512, {channels} channels", _amplifier(channels), (1,)) for channels in (8, 16)),
    ):
        times = _nanoseconds(settings, layers, (LENGTH, *chunks))
        for chunk in chunks:
            cells = {"Streamed": f"{times[chunk]:,.0f}", "Whole sequence": f"{times[LENGTH]:,.0f}"}
            rows.append({"Model": name, "Chunk": str(chunk), **cells, "Cost": ratio(times[chunk] / times[LENGTH])})
    return Table("Streams", f"Median ns a sample, from C on one thread. The whole sequence has {LENGTH:,}.", rows)
