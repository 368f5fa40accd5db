"""Groups of points, checked and sorted."""

from typing import NamedTuple

import numpy as np

from jaxcap.compiling.snapshots import fingerprint
from jaxcap.core.data import as_table
from jaxcap.core.groups import Groups, Rows, as_groups, as_rows
from jaxcap.core.tables import without_rounding
from jaxcap.core.types import refuse_traced


class Manifolds(NamedTuple):
    """Checked float64 rows, each group's together."""

    rows: np.ndarray
    members: np.ndarray  # each row's group, as an index into `names`
    names: np.ndarray
    order: np.ndarray  # each row's place in the user's table

    @classmethod
    def checked(cls, x: Rows, groups: Groups) -> "Manifolds":
        rows, groups = as_rows(x, groups)
        refuse_traced((rows, groups), "use jaxcap.manifolds.critical_dimension")
        table = without_rounding(as_table(rows), rows.dtype)
        names, members = several_groups(groups, len(table))
        if np.all(table[1] == table[0]) and np.all(table == table[0]):
            raise ValueError("all rows of x are equal, so there is nothing to separate")
        order = np.argsort(members, kind="stable")
        if np.any(np.diff(members) < 0):
            table, members = table[order], members[order]
        return cls(np.ascontiguousarray(table), members, names, order)

    def fingerprint(self) -> str:
        """What tells a checkpoint of other data, without storing the data."""
        return fingerprint(self.rows, self.members, self.names)


def several_groups(groups: Groups, rows: int) -> tuple[np.ndarray, np.ndarray]:
    names, members = as_groups(groups, rows)
    if len(names) < 2:
        raise ValueError("there is only one group, and separating takes at least two")
    return names, members
