"""Nox sessions and flags in, exit status out. The only part of jaxci that imports Nox."""
