"""Algorithms that add units until every pattern is right.

Each has one file with two functions. `grow(trainer, is_positive)` yields the units in turn, and
`read_out(fires, signs, parents, default)` gives the ±1 answers from which of them fire. They follow
the published ideas, and were not checked line by line against the papers.
"""
