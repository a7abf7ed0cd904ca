"""Says whether one task may run, and on which host it should."""
