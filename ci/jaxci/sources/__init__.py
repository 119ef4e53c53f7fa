"""Sources: a working tree or a published sdist, and clean copies of them."""
