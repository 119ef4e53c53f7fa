"""What the sessions other than cells do. Each is built on cells, or on their records."""
