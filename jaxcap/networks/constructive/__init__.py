"""Algorithms that add units until every pattern is right.

Each has one function that grows the units, and one that reads the answers from them. They follow
the published ideas, and were not checked line by line against the papers.
"""
