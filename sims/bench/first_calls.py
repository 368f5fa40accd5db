"""Ordinary first calls in fresh processes, with and without their programs on disk."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

from bench.checks import Rows
from bench.one_call import CALLS


def first_calls() -> Rows:
    for name in CALLS:
        with tempfile.TemporaryDirectory() as folder:
            (cold, warm), (later, later_warm) = (_once(name, folder) for _ in range(2))
        yield {
            "work": name,
            "nothing on disk, s": f"{cold:.1f}",
            "later process, s": f"{later:.1f}",
            "warm, ms": f"{1e3 * min(warm, later_warm):.0f}",
        }


def _once(name: str, folder: str) -> list[float]:
    done = subprocess.run(
        [sys.executable, "-m", "bench.one_call", name],
        cwd=Path(__file__).parents[1],
        env=os.environ | {"JAXCAP_CACHE_DIR": folder},
        stdout=subprocess.PIPE,
        check=True,
    )
    return list(map(float, done.stdout.split()))
