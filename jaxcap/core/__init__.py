"""The vocabulary that every layer shares: fits, patterns, tasks, input checks. Private."""
