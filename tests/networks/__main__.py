"""Compare random networks with TensorFlow: python -m tests.networks --count 500 --first 0"""

import argparse
import ast
import contextlib
import gc
import os
import sys
import time

from tests.networks.generator import generate
from tests.networks.judging import check, report
from tests.networks.running import Setup


def _option(text):
    name, _, value = text.partition("=")
    with contextlib.suppress(ValueError, SyntaxError):
        value = ast.literal_eval(value)
    return name, value


def main(arguments=None):
    parser = argparse.ArgumentParser(prog="python -m tests.networks", description=__doc__)
    parser.add_argument("--count", type=int, default=100)
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--group", type=int, default=20, help="how many networks to compile as one model")
    parser.add_argument("--target", help="a CPU that this machine can run, or a triple to run under an emulator")
    parser.add_argument("--option", type=_option, action="append", default=[], help="NAME=VALUE, passed to compile")
    parser.add_argument("--calibrate", action="store_true", help="pass the feeds to compile as its calibration")
    parser.add_argument("--tolerance", type=float, default=Setup.tolerance)
    parser.add_argument("--run_time_sizes", action=argparse.BooleanOptionalAction, default=False)
    parser.add_argument("--named_sizes", action="store_true", help="any height and width up to a bound; not emulated")
    parser.add_argument("--shrink", action=argparse.BooleanOptionalAction, default=True)
    flags = parser.parse_args(arguments)

    setup = Setup({"target": flags.target, **dict(flags.option)}, flags.tolerance, flags.calibrate)
    seeds, started, wrong, sensitive = range(flags.first, flags.first + flags.count), time.process_time(), 0, 0
    for start in range(0, flags.count, flags.group):
        group = seeds[start : start + flags.group]
        print(f"seeds {group[0]} to {group[-1]}", end="\r", file=sys.stderr, flush=True)  # In case of a crash.
        networks = [generate(seed, flags.run_time_sizes, flags.named_sizes) for seed in group]
        for seed, network, verdict in zip(group, networks, check(networks, setup), strict=True):
            sensitive += verdict.is_sensitive
            if verdict.fault:
                wrong += 1
                text = report(network, verdict, setup) if flags.shrink else f"{verdict.fault}\n{network}"
                print(f"WRONG seed {seed}: {text}", flush=True)
    seconds = time.process_time() - started
    print(f"{flags.count} networks in {seconds:.0f} CPU-seconds: {wrong} wrong, {sensitive} too sensitive to judge")
    return int(wrong > 0)


if __name__ == "__main__":
    os.environ["TFCOMPILE_PY_CACHE"] = "off"
    gc.freeze()  # Or every collection walks all of TensorFlow.
    sys.exit(main())
