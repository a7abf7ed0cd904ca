"""Room that is free, but not for all work: holds, guarantees and spares."""
