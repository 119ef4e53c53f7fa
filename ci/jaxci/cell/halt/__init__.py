"""Halts a job, and lets its own user open a shell in it."""
