"""Training workloads, and the gate that compares their runs with a baseline."""
