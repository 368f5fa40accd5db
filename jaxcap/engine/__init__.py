"""The compiled sweep, its batching, and its result. Private: use the names in `jaxcap`."""
