"""`init`: a first workflow for a project, and the matrix that it runs."""
