"""Minimising Σ V(γ) over unit-length weights."""
