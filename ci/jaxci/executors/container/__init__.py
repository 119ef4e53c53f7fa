"""Running a whole cell again inside a container."""
