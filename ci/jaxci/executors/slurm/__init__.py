"""Jobs on a Slurm cluster: nodes for a workload, and arrays for a cell and its shards."""
