"""A trial compiled in stages, for a single CPU device.

Compiling takes about 10 ms for each kernel, on one core. Stages compile side by side, and a stage
that two programs have in common, such as the drawing of their patterns, compiles once.
"""

import concurrent.futures
import functools

import jax
import numpy as np
from jax import Array

from jaxcap.core.types import PyTree
from jaxcap.engine import devices
from jaxcap.engine.compiling import Compiled, compiled, inherited_settings
from jaxcap.engine.experiment import Program, Trial
from jaxcap.engine.hosts import chosen_devices

_PASSED_BYTES = 2**22  # from the first stage to the next, few enough to stay in the cache


def runner(program: Program, trials: int, remedy: str) -> devices.Runner:
    """In stages, where the program has them and they pay."""
    is_one_cpu = len(chosen_devices()) == 1 and not devices.on_accelerator()
    return (_Staged if program.stages and is_one_cpu else devices.Runner)(program, trials, remedy)


class _Staged(devices.Runner):
    def _choose_layout(self) -> None:
        self._stages: list[Compiled] = []
        inherit, compiling = inherited_settings(), []
        earlier: list[PyTree] = []  # the shapes of one trial's results

        def size_of(stage: int, arguments: tuple[PyTree, ...]) -> int:
            with inherit():
                return self._stages[stage].size(*arguments)

        with concurrent.futures.ThreadPoolExecutor(len(self._program.stages)) as pool:
            for trial, parameters in self._program.stages:
                shapes = devices.result_shapes(trial, False, (parameters, earlier), self._key)
                if not earlier:
                    width = devices.cpu_width(_PASSED_BYTES, shapes)
                    self.layout = devices.Layout(chosen_devices(), width, vectorize=False)
                stacks = jax.tree.map(functools.partial(_stack_of, width), earlier)
                arguments = parameters, stacks, *self._arguments(np.arange(0))[0][1:]
                self._stages.append(compiled(_chunk, *arguments, trial=trial))
                compiling.append(pool.submit(size_of, len(earlier), arguments))
                earlier = [*earlier, shapes]
        self._check_results(shapes)
        self.size = max(size.result() for size in compiling)

    def _results(self, parameters: PyTree, *common: Array) -> PyTree:
        earlier: list[PyTree] = []
        for program, stage in zip(self._stages, self._program.stages, strict=True):
            earlier.append(program.run(stage.parameters, earlier, *common))
        return earlier[-1]


def _stack_of(width: int, shape: jax.ShapeDtypeStruct) -> jax.ShapeDtypeStruct:
    return jax.ShapeDtypeStruct((width, *shape.shape), shape.dtype)


def _chunk(
    parameters: PyTree, earlier: PyTree, key: Array, indices: Array, counts: Array, *, trial: Trial
) -> PyTree:
    def at(place: Array) -> PyTree:
        own = jax.tree.map(lambda stack: stack[place], earlier)
        return devices.one_trial(trial, False, (parameters, own), key, indices[place])

    return devices.one_by_one(at, len(indices), counts[0])
