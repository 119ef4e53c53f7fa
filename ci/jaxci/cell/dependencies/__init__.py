"""Decides which packages a cell gets: its JAX, and what the project and its tests need."""
