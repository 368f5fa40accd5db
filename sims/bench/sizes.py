"""How time and memory grow with the trials, the loads and N."""

import numpy as np

from bench.checks import Rows
from bench.timing import timed

# The rule, N, the trials, and the number of loads up to α = 4.
_SIZES = [
    *(("inverse_hebb", 100, trials, 40) for trials in (100, 1000)),
    ("inverse_hebb", 100, 100, 400),
    ("inverse_hebb", 1000, 10, 40),
]


def sizes() -> Rows:
    for rule, n, trials, count in _SIZES:
        loads = np.arange(1, count + 1) * 4 * n // count
        run = timed("ours:measured", "stored", rule, n, loads, trials=trials, task="teacher")
        yield {
            "rule": f"`{rule}`",
            "N": f"{n}",
            "trials": f"{trials:,}",
            "loads": f"{count}",
            "seconds": f"{run.warm:.2f}",
            "peak GB": f"{run.gigabytes:.2f}",
        }
