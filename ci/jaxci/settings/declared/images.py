"""Building container images."""
