"""How much memory a run may take."""

WORKING_BUDGET = 2**30  # for the trials in flight on one device, unless one alone needs more
MEMORY_LIMIT = 8 * 2**30  # for one trial, and again for the results


def check_memory(
    trial_bytes: float, result_bytes: float, smaller: str = "lower n or the largest load"
) -> None:
    for size, what, remedy in (
        (trial_bytes, "one trial needs", smaller),
        (result_bytes, "the results need", "use fewer trials or loads"),
    ):
        if size > MEMORY_LIMIT:
            raise ValueError(
                f"{what} about {size / 2**30:,.1f} GiB, over the limit of "
                f"{MEMORY_LIMIT // 2**30} GiB: {remedy}"
            )
