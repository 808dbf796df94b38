"""Builds the exported C with the system's compiler, caches it, loads it and calls it."""
