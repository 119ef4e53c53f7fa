"""Keeps what a run needs to be repeated, and repeats it from its record."""
