"""The commands that run a pool's processes and look after its topics."""
