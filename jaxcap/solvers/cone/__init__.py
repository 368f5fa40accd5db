"""The projection of a vector t on the set where S v ≤ −κ, which at κ = 0 is a cone.

The projection is v = t − Sᵀa, for multipliers a ≥ 0 that vanish wherever a constraint is slack.

- `projection` is the entry point, and checks each answer against those conditions.
- `search` chooses which violated constraint to meet next.
- `pivoting` meets it.
- `problem` holds the constraints, and the inner products between them.
"""
