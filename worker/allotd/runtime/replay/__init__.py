"""Reading a history for `export`, `replay` and `--at`. Only `importing` writes, and only to a new pool."""
