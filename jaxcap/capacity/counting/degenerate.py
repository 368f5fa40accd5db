"""The route for any set: every cell around every vertex, in integer arithmetic.

Where more than m points sit on the faces, the cells around that vertex are the perceptron
dichotomies of those points, which is the same problem on a smaller set. A labelling is a Python
integer here, with bit i set if point i gets +1.
"""

from collections.abc import Iterable

import numpy as np

from jaxcap.capacity.counting.integers import eliminate, spanning_columns, splits, subsets

_EXACT_CHUNK_ENTRIES = 2**20


def _masks(is_member: np.ndarray, points: list[int]) -> list[int]:
    values = np.array([1 << point for point in points], np.int64 if points[-1] < 63 else object)
    return (is_member @ values).ravel().tolist()


class Arrangement:
    def __init__(self, rows: np.ndarray) -> None:
        self.rows = rows
        self.everything = (1 << len(rows)) - 1
        self._known: dict[int, set[int]] = {}

    def halfspaces(self, among: int) -> set[int]:
        """The perceptron dichotomies of the points in the mask `among`."""
        if among not in self._known:
            points = [point for point in range(len(self.rows)) if among >> point & 1]
            rows = spanning_columns(self.rows[points])
            p, m = rows.shape
            if p == m:
                return _all_subsets(among)
            found: set[int] = set()
            planes: dict[int, int] = {}
            for members in subsets(
                p, m - 1, 1 + _EXACT_CHUNK_ENTRIES // rows.size, is_long=among == self.everything
            ):
                table, determinants = eliminate(rows, members)
                sides = table[determinants != 0, -1]
                planes.update(
                    zip(_masks(sides == 0, points), _masks(sides > 0, points), strict=True)
                )
            for on, above in planes.items():
                tilts = _all_subsets(on) if on.bit_count() == m - 1 else self.halfspaces(on)
                found.update(side | tilt for side in (above, among ^ on ^ above) for tilt in tilts)
            self._known[among] = found
        return self._known[among]

    def slabs(self) -> set[int]:
        """The hyper-ridge dichotomies. The vertex w = 0 contributes the perceptron's."""
        p, m = self.rows.shape
        chunks = subsets(p, m, 1 + _EXACT_CHUNK_ENTRIES // (p * 2**m), is_long=True)
        return self.slabs_around(chunks) | self.halfspaces(self.everything)

    def slabs_around(self, chunks: Iterable[np.ndarray]) -> set[int]:
        """The labellings next to each vertex that has one of these subsets on its faces."""
        (p, m), found, seen = self.rows.shape, set(), set()
        for members in chunks:
            table, determinants = eliminate(self.rows, members)
            is_vertex = determinants != 0
            fields = splits(m).astype(table.dtype) @ table[is_vertex]
            face = np.abs(determinants[is_vertex])[:, None, None]
            parts = np.abs(fields) < face, fields == face, fields == -face
            masks = (_masks(part, list(range(p))) for part in parts)
            last, tilts = 0, {0}
            for inside, upper, lower in zip(*masks, strict=True):
                if (on := upper | lower).bit_count() > m:
                    if (on, min(upper, lower)) in seen:
                        continue
                    seen.add((on, min(upper, lower)))
                if on != last:
                    last = on
                    tilts = _all_subsets(on) if on.bit_count() == m else self.halfspaces(on)
                # Raising the field takes a point in at the lower face, and out at the upper.
                found.update([inside | tilt ^ upper for tilt in tilts])
        return found


def _all_subsets(mask: int) -> set[int]:
    found = [0]
    while mask:
        found += [subset | (mask & -mask) for subset in found]
        mask &= mask - 1
    return set(found)
