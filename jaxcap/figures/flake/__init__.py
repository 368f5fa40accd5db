"""Flake's "The Capacity of a Bump": its formulas, and the experiment that it lacks."""
