"""The commands that send a pool messages."""
