"""What experiments on random pattern sets share: arguments, grids and settings."""
