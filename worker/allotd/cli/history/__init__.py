"""The commands that work through a whole history, of a pool or of a workload file."""
