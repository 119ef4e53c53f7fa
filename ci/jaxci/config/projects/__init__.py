"""Projects: what a folder holds, and what its `[tool.jaxci]` says."""
