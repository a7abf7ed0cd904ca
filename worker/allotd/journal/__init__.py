"""The stored formats of rounds and snapshots."""
