"""Runs us and the peers in turns on the same work, in float32, and compares outputs and speed.

KERAS_ATTN_DATA=path/to/data python -m benchmarks.speed --keras-hub other-venv/bin/python
"""

import argparse
import contextlib
import os
import pickle
import statistics
import subprocess
import sys
import tempfile
import timeit
from pathlib import Path

_ENVIRONMENT = dict(os.environ)  # Before the zoo adds its settings, which the peers must not get.
NAMES = {
    "ours": "ours",
    "ctranslate": "CTranslate2",
    "ctranslate_by_core": "CTranslate2, a batch a core",
    "pytorch": "PyTorch",
    "kerashub": "KerasHub",
}


class Worker:
    """One engine in a process of its own, which has made its first call."""

    def __init__(self, python, engine, work):
        self._log = tempfile.TemporaryFile("w+")  # noqa: SIM115
        self._process = subprocess.Popen(
            [python, "-m", "benchmarks.worker"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._log,
            cwd=Path(__file__).parent.parent,
            env=_ENVIRONMENT,
        )
        self.first, self.output = self._ask(pickle.dumps((engine, work.kind, work.arguments)))
        self.times = []

    def take_turn(self):
        self.times.append(self._ask(b".")[0])

    def close(self):
        self._process.communicate()
        self._log.close()

    def _ask(self, request):
        self._process.stdin.write(request)
        self._process.stdin.flush()
        try:
            seconds, self.peak, output = pickle.load(self._process.stdout)
        except EOFError:
            self._log.seek(0)
            sys.exit(f"An engine failed:\n{self._log.read()[-3000:]}")
        return seconds, output


def product_rate():
    """This machine's float32 operations a second, in the fastest of some large products."""
    import numpy as np

    square = np.ones((2048, 2048), "float32")
    return 2 * 2048**3 / min(timeit.repeat(lambda: square @ square, number=1, repeat=15))


def compare(name, work, pythons, options, rate):
    """Prints a row for each engine, and returns whether all outputs agree."""
    with contextlib.ExitStack() as stack:
        workers = {}
        for engine in (engine for engine in ("ours", *work.peers) if engine in pythons):
            worker = Worker(pythons[engine], engine, work)
            workers[engine] = stack.enter_context(contextlib.closing(worker))
        for _ in range(options.turns):
            for worker in workers.values():
                if sum(worker.times) < options.seconds:
                    worker.take_turn()
    ours, all_agree = workers["ours"], True
    for engine, worker in workers.items():
        seconds = statistics.median(worker.times)
        agrees, how = work.compare(engine, ours.output, worker.output)
        all_agree &= agrees
        cells = [
            f"{name}, {work.unit}/s" if worker is ours else "",
            NAMES[engine],
            f"{work.items / seconds:,.1f}",
            "" if worker is ours else f"{seconds / statistics.median(ours.times):.2f}",
            f"{work.flops(ours.output) / seconds / rate:.0%}",
            f"{worker.first:.1f}",
            f"{worker.peak / 1e9:.1f}",
            "" if worker is ours else how if agrees else f"DIFFERS: {how}",
        ]
        print("|", " | ".join(cells), "|", flush=True)
    return all_agree


def main():
    import keras

    from benchmarks.works import WORKS

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("works", nargs="*", help=f"of {', '.join(WORKS)}; by default all")
    parser.add_argument("--keras-hub", help="the Python of an environment that has KerasHub")
    parser.add_argument("--without", nargs="+", default=[], choices=["ctranslate", "pytorch"])
    parser.add_argument(
        "--turns", type=int, default=5, help="timed calls, of which the median counts"
    )
    parser.add_argument("--seconds", type=float, default=15, help="after which an engine sits out")
    options = parser.parse_args()
    if unknown := set(options.works) - set(WORKS):
        parser.error(f"there is no work {unknown.pop()}")
    pythons = {**dict.fromkeys(NAMES, sys.executable), "kerashub": options.keras_hub}
    without = tuple(options.without)  # An engine's variants go with it.
    pythons = {
        name: path for name, path in pythons.items() if path and not name.startswith(without)
    }

    rate, agreed = product_rate(), []
    print(f"Matrix products reach {rate / 1e9:.0f} GFLOP/s on {os.cpu_count()} cores.\n")
    print("| work | engine | speed | ours over it | of that rate | first call, s | GB | outputs |")
    print("|---" * 8 + "|")
    for name in options.works or WORKS:
        keras.utils.set_random_seed(0)
        agreed.append(compare(name, WORKS[name](), pythons, options, rate))
    sys.exit(0 if all(agreed) else "Some outputs differ.")


if __name__ == "__main__":
    main()
