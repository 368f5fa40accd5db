"""The hard-margin problem: bounds on its optimum, and two pivoting methods that reach it."""
