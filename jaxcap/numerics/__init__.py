"""Linear algebra, roots and the iteration driver. Private."""
