"""The chain of container images: building, smoke-testing and pushing each link."""
