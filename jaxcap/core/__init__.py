"""What every layer shares: fits, input checks, linear algebra and iteration. Private."""
