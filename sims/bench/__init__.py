"""The parts of `benchmark.py`. Only `ours` and `jax_peers` import JAX."""
