"""The CI matrix: a project's declarations in, rows that each run one session out."""
