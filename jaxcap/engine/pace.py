"""How many trials go into the next chunk, and how many chunks run at once."""

from jaxcap.compiling import memory
from jaxcap.compiling.snapshots import is_jit_disabled
from jaxcap.core.target import Target
from jaxcap.engine.runner import Runner, power_of_two_below
from jaxcap.engine.threads import cores

_CPU_SECONDS, _ACCELERATOR_SECONDS = 0.5, 5.0  # that a chunk should take
_FEW_TRIALS = 128  # an accelerator takes so many at once, unless there is a checkpoint to keep


class Pace:
    """Chunks start with one trial for each device, and follow the time that the last one took.

    Attributes:
        chunk: the number of trials in the next one.
        workers: how many run at once.
        blas_threads: what is left for each of those. On top of ours, BLAS threads make small
            factorisations several times slower. Their number can change the rounding, so it must
            not depend on how many trials there are.
    """

    def __init__(self, where: Target, runners: list[Runner], trials: int, is_kept: bool) -> None:
        self._is_cpu, self._lanes = where.is_cpu, len(where.devices)
        self._widest = max(runner.widest for runner in runners) * self._lanes
        self._seconds: float | None = None
        is_short = not (where.is_cpu or is_kept) and trials <= _FEW_TRIALS * self._lanes
        self.chunk = min(trials, self._widest) if is_short else self._lanes
        # Several devices already work side by side, but one CPU device needs a thread per core.
        self.workers = 1
        if where.is_cpu and self._lanes == 1 and not is_jit_disabled():
            size = max(1, *(runner.size for runner in runners))
            self.workers = max(1, min(cores(), int(memory.working_budget() // size)))
        busy = self.workers * (self._lanes if where.is_cpu else 1)
        self.blas_threads = max(1, cores() // busy)

    def adapt(self, trials: int, seconds: float, remaining: int) -> None:
        each = trials / self._lanes / max(seconds, 1e-9)  # per device and second
        if self._is_cpu:
            # Less than a fair share of the rest, so that the workers finish together.
            share = -(-remaining // (self._lanes * (2 * self.workers - 1)))
            width = max(1, min(int(_CPU_SECONDS * each), share))
        else:
            # A few trials take an accelerator as long as one, so even slow chunks are widened.
            self._seconds = self._seconds or max(_ACCELERATOR_SECONDS, 4 * seconds)
            width = max(self.chunk // self._lanes, power_of_two_below(self._seconds * each))
        self.chunk = min(width * self._lanes, self._widest)
