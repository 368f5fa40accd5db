"""Exact counts of the labellings that one unit can realise on a set of points.

A point is a row (1, x), and m is the rank of those rows: d + 1 unless they lie in a flat. A unit's
parameters fall into cells, cut by the hyperplanes on which some point sits on a face. Each cell
gives one labelling, and touches a vertex at which m independent points sit on the faces.
"""
