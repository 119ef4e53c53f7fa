"""Sources: a working tree, a published sdist or a pinned repository, and clean copies of them."""
