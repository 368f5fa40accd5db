"""The papers' figures: their sweeps, claims and plots. Private: use `jaxcap.reproduce`."""
