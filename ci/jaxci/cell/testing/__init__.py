"""Running the tests: the device proof, phases, workers, and what to do after a crash."""
