"""What the studies share: their command line, and where they write."""

import argparse
import sys
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib import pyplot


class Study:
    """A figure with the given panels, to be saved with its arrays under the script's name."""

    def __init__(
        self, description: str | None, trials: int, rows: int = 1, columns: int = 1
    ) -> None:
        parser = argparse.ArgumentParser(description=description)
        parser.add_argument("--out", type=Path, default="results", help="default: %(default)s")
        parser.add_argument("--trials", type=int, default=trials, help="default: %(default)s")
        parser.add_argument("--seed", type=int, default=0, help="default: %(default)s")
        arguments = parser.parse_args()
        arguments.out.mkdir(parents=True, exist_ok=True)
        self.path = arguments.out / Path(sys.argv[0]).stem
        self.trials, self.seed = arguments.trials, arguments.seed
        self.sampling = {"trials": self.trials, "seed": self.seed}
        self.figure, axes = pyplot.subplots(
            rows, columns, figsize=(5.2 * columns, 4 * rows), layout="constrained", squeeze=False
        )
        self.axes = list(axes.flat)

    def save(self, **arrays: Any) -> None:
        for ax in self.axes:
            ax.spines[["top", "right"]].set_visible(False)
            if 0 < len(ax.get_legend_handles_labels()[0]) <= 6:
                ax.legend(frameon=False, fontsize=8)
        self.figure.savefig(self.path.with_suffix(".png"), dpi=130)
        np.savez_compressed(self.path, **arrays)
        print(f"wrote {self.path}.png and .npz")
