"""`--changed`: each test file in a process of its own, and only if a change can reach it."""
