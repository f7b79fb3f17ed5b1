"""Times common NumPy calls with the drop-in library preloaded, as a multiple of their time on NumPy's own BLAS.

Two processes take short turns, because a core's speed drifts. The one that waits is stopped, so that its spinning
threads take no core from the other. Each figure is the median, over pairs of neighbouring turns, of the ratio of their
times. It exits with 1 if a figure is over the goal, and with 2 if a result differs.
"""

import argparse
import ctypes
import itertools
import json
import math
import os
import signal
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from typing import Any

import numpy as np

GOAL = 1.1
SIDES = [8, 20, 50, 100, 200, 500, 1000, 2000]
# On square matrices a and b, and vectors x and y.
PRODUCTS = {
    "matmul": "a @ b",
    "matmul_t": "a @ b.T",
    "gram": "a.T @ a",
    "matvec": "a @ x",
    "vecmat": "x @ a",
    "dot": "x.dot(y)",
    "vdot": "np.vdot(a, b)",
}
# NumPy factorises in f64, whatever the type.
FACTORISATIONS = {"solve": "np.linalg.solve(a, x)", "qr": "np.linalg.qr(a)[1]", "svd": "np.linalg.svd(a)[1]"}
CALLS = PRODUCTS | FACTORISATIONS


def prepare(call: str, dtype: str, side: int) -> Callable[[], Any]:
    random = np.random.default_rng(side)
    shapes = {"a": (side, side), "b": (side, side), "x": (side,), "y": (side,)}
    operands = {name: random.random(shape, dtype) for name, shape in shapes.items()}
    function: Callable[[], Any] = eval(f"lambda: {CALLS[call]}", {"np": np, **operands})
    return function


def serve() -> None:
    """Answers a case with the norm of its result, and a number of seconds with the mean time of a call in that span."""
    repeats = 1
    for line in sys.stdin:
        request = json.loads(line)
        if isinstance(request, list):
            function, repeats = prepare(*request), 1
            print(math.sqrt(np.square(function(), dtype=float).sum()), flush=True)
            continue
        if repeats > 1:
            function()  # Wakes the threads, and brings the operands back into the caches.
        start = time.perf_counter()
        for _ in range(repeats):
            function()
        seconds = (time.perf_counter() - start) / repeats
        repeats = math.ceil(request / seconds)
        print(seconds, flush=True)


class Worker:
    def __init__(self, preload: str) -> None:
        command, environment = [sys.executable, __file__, "--serve"], os.environ | {"LD_PRELOAD": preload}
        self.process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=environment)

    def ask(self, request: object) -> float:
        assert self.process.stdin and self.process.stdout
        self.process.stdin.write(json.dumps(request).encode() + b"\n")
        self.process.stdin.flush()
        self.process.send_signal(signal.SIGCONT)
        answer = float(self.process.stdout.readline())
        self.process.send_signal(signal.SIGSTOP)
        return answer


def ratio(own: Worker, preloaded: Worker, case: tuple[str, str, int], options: argparse.Namespace) -> float:
    tolerance = 1e-4 if case[1] == "float32" else 1e-7
    if not math.isclose(own.ask(case), preloaded.ask(case), rel_tol=tolerance):
        print(f"\n{case}: the results differ", file=sys.stderr)
        sys.exit(2)
    turn, ratios = options.turn / 1e3, []
    for pair in range(options.pairs):
        order = (own, preloaded) if pair % 2 else (preloaded, own)
        # A first turn of one short call only finds how many fill a turn.
        times = {worker: worker.ask(turn) for worker in order}
        if pair == 0 and times[own] < turn:
            times = {worker: worker.ask(turn) for worker in order}
        ratios.append(times[preloaded] / times[own])
    return statistics.median(ratios)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("library", help="the path of libpolyblas_blas.so")
    parser.add_argument("--calls", nargs="+", choices=CALLS, default=list(CALLS))
    parser.add_argument("--types", nargs="+", choices=["float32", "float64"], default=["float32", "float64"])
    parser.add_argument("--sides", nargs="+", type=int, default=SIDES)
    parser.add_argument("--pairs", type=int, default=9, help="pairs of turns for each figure")
    parser.add_argument("--turn", type=float, default=10, help="the least milliseconds of a turn")
    options = parser.parse_args()
    # The loader only warns of a library that it cannot preload, and NumPy would be timed against itself.
    library = os.path.abspath(options.library)
    if not hasattr(ctypes.CDLL(library), "scipy_cblas_dgemm64_"):
        parser.error(f"{library} is not the drop-in library")

    print("| Call | Type |", " | ".join(map(str, options.sides)), "|")
    print("|---|---|" + "--:|" * len(options.sides))
    workers, ratios = (Worker(""), Worker(library)), []
    try:
        for call, dtype in itertools.product(options.calls, options.types):
            if call in FACTORISATIONS and dtype == "float32":
                continue
            print(f"| `{CALLS[call]}` | {dtype} |", end="", flush=True)
            for side in options.sides:
                ratios.append(ratio(*workers, (call, dtype, side), options))
                print(f" {ratios[-1]:.2f} |" if ratios[-1] <= GOAL else f" **{ratios[-1]:.2f}** |", end="", flush=True)
            print()
    finally:
        for worker in workers:
            worker.process.kill()
    misses = sum(value > GOAL for value in ratios)
    print(
        f"\n{misses} of {len(ratios)} are over {GOAL}. The geometric mean is {statistics.geometric_mean(ratios):.2f}."
    )
    return int(misses > 0)


if __name__ == "__main__":
    if sys.argv[1:] == ["--serve"]:
        serve()
    else:
        sys.exit(main())
