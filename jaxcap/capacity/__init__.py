"""Separability with proofs, capacity curves and counts. Private: use the names in `jaxcap`."""
