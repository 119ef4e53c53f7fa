"""The `sources` command: checking out pinned repositories, and updating their manifest."""
