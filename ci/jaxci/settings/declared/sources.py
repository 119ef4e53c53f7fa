"""Pinned sources, and what overrides them."""
