"""Questions about a pool or a history, answered by the worker's own engine. Nothing here changes a pool."""
