"""Coombes and Campbell's "Efficient learning beyond saturation": sweeps, claims and plots."""
