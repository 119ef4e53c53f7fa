"""Backends: one TOML file each, and the types that it loads into."""
