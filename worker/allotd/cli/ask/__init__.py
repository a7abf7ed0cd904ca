"""The commands that ask about a pool and change nothing."""
