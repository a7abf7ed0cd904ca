"""allotd's benchmarks. Each module's `measure()` yields figures; `python -m benchmarks` prints them as one table."""
