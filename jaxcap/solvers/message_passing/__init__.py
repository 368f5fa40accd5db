"""Approximate message passing: the posterior mean, and a search for weights of ±1."""
