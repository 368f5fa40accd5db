"""The optimisation problems that rules and verdicts rest on, one entry point each. Private."""
