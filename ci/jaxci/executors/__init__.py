"""Where a cell runs: on this machine, in a container, or on Slurm. Each returns its record."""
