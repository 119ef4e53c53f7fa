"""Builds or picks, and audits, the wheels that come from no index."""
