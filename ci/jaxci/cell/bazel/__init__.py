"""Running Bazel: its options, remote execution, credentials and build events."""
