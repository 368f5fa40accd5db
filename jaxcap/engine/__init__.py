"""Runs any `Experiment`: compiling, chunks, devices, memory, progress and checkpoints. Private."""
