"""Check jaxcap on the device at hand, time it against its peers, and write the tables."""

import argparse
import os
import sys
from pathlib import Path

from bench import (
    binary,
    checks,
    first_calls,
    gibbs,
    learning,
    manifolds,
    memories,
    online,
    races,
    real_sizes,
    recordings,
    regression,
    sizes,
)
from bench.timing import call

TABLES = {
    "answers": checks.answers,
    "targets": races.targets,
    "stepwise": races.stepwise,
    "first_calls": first_calls.first_calls,
    "real_sizes": real_sizes.real_sizes,
    "learning": learning.learning,
    "gibbs": gibbs.races,
    "regression": regression.races,
    "manifolds": manifolds.races,
    "recordings": recordings.races,
    "classes": recordings.classes,
    "memories": memories.races,
    "online": online.races,
    "online_equations": online.equations,
    "binary": binary.binary,
}
# These take long, and run only if they are named.
LONG_TABLES = {
    "context": races.context,
    "sizes": sizes.sizes,
    "regression_sizes": regression.sizes,
    "manifold_sizes": manifolds.sizes,
    "long_recordings": recordings.long_races,
    "recording_sizes": recordings.sizes,
    "jackknife": recordings.jackknife,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=TABLES | LONG_TABLES, default=TABLES)
    parser.add_argument("--out", type=Path, default="results", help="default: %(default)s")
    arguments = parser.parse_args()
    os.environ["JAXCAP_CACHE_DIR"] = ""  # a cold call compiles, unless its table says otherwise
    arguments.out.mkdir(parents=True, exist_ok=True)
    path = arguments.out / "benchmark.md"
    with path.open("w", encoding="utf-8") as file:

        def say(line: str) -> None:
            print(line, flush=True)
            print(line, file=file, flush=True)

        say(call("ours:machine"))
        for name in arguments.only:
            say(f"\n## {name.replace('_', ' ').capitalize()}\n")
            for index, row in enumerate((TABLES | LONG_TABLES)[name]()):
                if index == 0:
                    say(f"| {' | '.join(row)} |\n{'|---' * len(row)}|")
                say(f"| {' | '.join(row.values())} |")
    if checks.WRONG in path.read_text(encoding="utf-8"):
        sys.exit(f"some answers are marked {checks.WRONG} in {path}")


if __name__ == "__main__":
    main()
