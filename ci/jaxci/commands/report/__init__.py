"""Many records in, one verdict out: as an exit status, JUnit, Markdown, badges and a page."""
