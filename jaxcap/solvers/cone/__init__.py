"""The projection of a vector t on the set where S v ≤ −κ, which at κ = 0 is a cone.

The projection is v = t − Sᵀa, for multipliers a ≥ 0 that vanish wherever a constraint is slack.
The active constraints are found in `pivoting`, and each answer is checked here, against those
conditions.
"""
