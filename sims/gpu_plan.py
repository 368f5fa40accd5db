"""Compile the main experiments for a Tesla T4, on a machine without a GPU.

It fails if an experiment does not fit in the T4's memory, or needs more launches than its limit.
Nothing runs on a GPU, so these are plans and counts, not timings. It needs the CUDA compiler:

    uv venv --python 3.13 t4
    uv pip install --python t4/bin/python . jax==0.11.1 jaxlib==0.11.1 \\
        jax-cuda12-plugin==0.11.1 jax-cuda12-pjrt==0.11.1 nvidia-cuda-nvcc-cu12
    t4/bin/python sims/gpu_plan.py

A launch is a kernel, a copy or a library call in the optimised program of one chunk of trials; a
library call may start several kernels. Each waits for the one before it. The steps of open-ended
loops are counted by running the same program on the CPU for a few trials, so the slowest of a
whole chunk may take some more.
"""

import argparse
import collections
import contextlib
import functools
import itertools
import multiprocessing
import os
import re
import sys
import tempfile
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import NamedTuple
from unittest import mock

T4_BYTES = 15_843_721_216
USABLE_BYTES = 0.75 * T4_BYTES  # JAX's default share
os.environ.update(
    JAX_PLATFORMS="cpu",
    JAXCAP_CACHE_DIR="",
    JAX_SKIP_CUDA_CONSTRAINTS_CHECK="1",
    JAXCAP_MEMORY_GB=str(USABLE_BYTES / 2**30),
    TF_CPP_MIN_LOG_LEVEL="3",
)

import jax  # noqa: E402
import numpy as np  # noqa: E402
from jax import lax  # noqa: E402
from jax.experimental import topologies  # noqa: E402

import jaxcap  # noqa: E402
from jaxcap.core.precision import standard_arithmetic  # noqa: E402
from jaxcap.engine import runner as running  # noqa: E402
from jaxcap.figures import coombes  # noqa: E402
from jaxcap.figures.figure import Settings  # noqa: E402

T4 = f"""
gpu_device_info {{
  cuda_compute_capability {{ major: 7 minor: 5 }}
  device_memory_size: {T4_BYTES}  memory_bandwidth: 320000000000  l2_cache_size: 4194304
  core_count: 40  fpus_per_core: 64  clock_rate_ghz: 1.59
  threads_per_warp: 32  threads_per_block_limit: 1024  threads_per_core_limit: 1024
  registers_per_block_limit: 65536  registers_per_core_limit: 65536
  shared_memory_per_block: 49152  shared_memory_per_block_optin: 65536
  shared_memory_per_core: 65536
  block_dim_limit_x: 2147483647  block_dim_limit_y: 65535  block_dim_limit_z: 65535
}}
platform_name: "CUDA"
dnn_version_info {{ major: 9 minor: 8 }}
device_description_str: "Tesla T4"
"""
LAUNCHING = {"fusion", "custom-call", "copy", "sort"}
SAMPLED_TRIALS = 8


class Case(NamedTuple):
    call: Callable[[], object]
    most_launches: int | None = None
    # The steps of a rule's main loop at its default cap, which an unstorable load always reaches.
    capped_steps: int | None = None


def sweep(rule):
    return lambda: jaxcap.sweep(rule, n=100, alphas=np.arange(1, 41) / 10, trials=100)


def figure(compute):
    return lambda: compute(Settings(n=100, trials=100, seed=0, dtype="float64"))


SEQUENTIAL = "perceptron", "pocket", "minover", "adatron"  # no GPU suits these
CASES = {
    "coombes-1": Case(figure(coombes.stabilities), 20_000),
    "coombes-2, -3, -4": Case(figure(coombes.learning_a_teacher), 20_000),
    "max_stability": Case(sweep("max_stability"), 20_000),
    "capacity_curve": Case(lambda: jaxcap.capacity_curve(n=100, trials=100), 20_000),
    "basins": Case(
        lambda: jaxcap.networks.basins("max_stability", n=100, alphas=np.arange(1, 11) / 10)
    ),
    "phase_diagram": Case(
        lambda: jaxcap.networks.phase_diagram(
            "hebb", n=500, alphas=np.arange(1, 11) / 50, temperatures=np.arange(10) / 10
        )
    ),
    "manifolds.capacity": Case(
        lambda: jaxcap.manifolds.capacity(np.random.default_rng(0).normal(size=(40, 30, 500)))
    ),
    "hyper_ridge": Case(sweep("hyper_ridge"), capped_steps=2000),
    "perceptron": Case(sweep("perceptron"), capped_steps=1000),
    "pocket": Case(sweep("pocket"), capped_steps=5000 // 25),
    "minover": Case(sweep("minover"), capped_steps=200_000 // 50),
    "adatron": Case(sweep("adatron"), capped_steps=5000 // 4),
}


class Plan(Exception):
    """Takes the place of a program's results, and ends the call that asked for them."""


def planned(call) -> running.Runner:
    """Make a public call, up to where the engine has sized its chunks for the T4 and would run."""
    t4 = topologies.get_topology_desc("t4", "cuda", target_config=T4, topology="1x1x1").devices[0]
    place = functools.partial(jax.ShapeDtypeStruct, sharding=jax.sharding.SingleDeviceSharding(t4))

    def compile_for_t4(runner, width):
        runner.width = runner._places = width
        runner.is_wide, arguments = jax.config.jax_enable_x64, runner._arguments([np.arange(0)])
        shapes = jax.tree.map(lambda a: place(jax.typeof(a).shape, jax.typeof(a).dtype), arguments)
        with tempfile.TemporaryDirectory() as folder, labelled_loops():
            program = chunk(runner).lower(*shapes).compile({"xla_dump_to": folder})
            runner.text = next(Path(folder).glob("*gpu_after_optimizations.txt")).read_text()
        sizes, runner._compiled = program.memory_analysis(), mock.Mock(shapes=[])
        runner.size = (
            sizes.argument_size_in_bytes + sizes.temp_size_in_bytes + sizes.output_size_in_bytes
        )

    def stop(runner, indices):
        raise Plan(runner)

    with mock.patch.multiple(running.Runner, _compile=compile_for_t4, __call__=stop):
        try:
            call()
        except Plan as plan:
            return plan.args[0]
    raise RuntimeError("the call never reached the engine")


def chunk(runner, **options):
    static = {"trial": runner._program.trial, "devices": (None,), "vectorize": True}
    return jax.jit(standard_arithmetic(functools.partial(running._chunk, **static)), **options)


@contextlib.contextmanager
def labelled_loops(counts=None):
    """Number the open-ended loops in the order of tracing and, if asked, count their steps."""
    numbers, while_loop, fori_loop = itertools.count(), lax.while_loop, lax.fori_loop

    def labelled(loop, *before, body, start):
        number = next(numbers)

        def counted(*state):
            jax.debug.callback(lambda: counts.update([number]))
            return body(*state)

        with jax.named_scope(f"loop_{number}"):
            return loop(*before, body if counts is None else counted, start)

    def any_while(condition, body, start):
        return labelled(while_loop, condition, body=body, start=start)

    def any_fori(lower, upper, body, start, **options):
        if isinstance(upper, jax.core.Tracer):
            return labelled(fori_loop, lower, upper, body=body, start=start)
        return fori_loop(lower, upper, body, start, **options)

    jax.clear_caches()
    with mock.patch.multiple(lax, while_loop=any_while, fori_loop=any_fori):
        yield


def sampled_steps(runner) -> collections.Counter:
    """How often each labelled loop steps, in all, when the CPU runs the accelerator's program."""
    counts = collections.Counter()
    runner._places = min(runner.width, SAMPLED_TRIALS)
    with jax.enable_x64(runner.is_wide), labelled_loops(counts):
        arguments = runner._arguments([np.arange(runner._places)])
        quickly = {"xla_backend_optimization_level": 1}
        jax.block_until_ready(chunk(runner, compiler_options=quickly)(*arguments))
        jax.effects_barrier()
    return counts


def launches(text: str) -> tuple[int, dict[int, int]]:
    """Those outside the open-ended loops, and those in one step of each such loop."""
    bodies = dict(re.findall(r"^(?:ENTRY )?%(\S+) [^\n]*\{\n(.*?)^\}", text, re.M | re.S))
    per_step = collections.Counter()

    def count(name):
        total = 0
        for line in bodies[name].splitlines():
            kind = re.search(r" ([a-z][a-z-]*)\(", line.partition(" = ")[2])
            if kind and kind[1] in LAUNCHING:
                total += 1
            elif kind and kind[1] == "while":
                condition, body = re.search(r"condition=%([^,]+), body=%([^,]+)", line).groups()
                if known := re.search(r'"known_trip_count":\{"n":"(\d+)"', line):
                    total += int(known[1]) * count(body)
                else:
                    number = int(re.findall(r"loop_(\d+)", line.partition("op_name=")[2])[-1])
                    per_step[number] = max(per_step[number], count(condition) + count(body))
            elif kind and kind[1] in ("call", "conditional"):
                called = re.search(r"(?:to_apply|computations?)=(.*?)(?:, metadata|$)", line)[1]
                total += max(map(count, re.findall(r"%([\w.-]+)", called)))
        return total

    return count(re.search(r"^ENTRY %(\S+)", text, re.M)[1]), per_step


def pretend_to_have_a_gpu() -> None:
    jax.default_backend = lambda: "gpu"


def table_row(name: str) -> tuple[str, bool]:
    """The case's line of the table, and whether it is over a limit."""
    case, runner = CASES[name], planned(CASES[name].call)
    width, (total, per_step) = runner.width, launches(runner.text)
    if case.capped_steps:
        total += case.capped_steps * max(per_step.values())
    else:
        total += sum(per_step[loop] * steps for loop, steps in sampled_steps(runner).items())
    is_over = runner.size > USABLE_BYTES or total > (case.most_launches or total)
    return f"| {name} | {width} | {runner.size / 2**30:.2f} | {total:,} |", is_over


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("only", nargs="*", help=f"some of: {'; '.join(CASES)}")
    parser.add_argument("--all", action="store_true", help=f"also {', '.join(SEQUENTIAL)}")
    given = parser.parse_args()
    chosen = given.only or [name for name in CASES if given.all or name not in SEQUENTIAL]

    failures = []
    print("| experiment | trials per chunk | GiB | dependent launches |\n|---|---|---|---|")
    with ProcessPoolExecutor(
        2, multiprocessing.get_context("spawn"), pretend_to_have_a_gpu
    ) as pool:
        for name, (row, is_over) in zip(chosen, pool.map(table_row, chosen), strict=True):
            print(row, flush=True)
            if is_over:
                failures.append(name)
    if failures:
        print(f"over the limit: {', '.join(failures)}")
    return bool(failures)


if __name__ == "__main__":
    sys.exit(main())
