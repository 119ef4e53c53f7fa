"""A cell: its spec, its pipeline, and the stages from sources to test results."""
