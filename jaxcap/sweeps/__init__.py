"""The experiment over loads, its measures and its result. Private: use the names in `jaxcap`."""
