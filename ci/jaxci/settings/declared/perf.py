"""Training workloads and their gates."""
