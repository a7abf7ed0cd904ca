"""Reading a history for `export` and `replay`. Nothing here writes to a pool."""
