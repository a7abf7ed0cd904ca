"""Picks out the waiting work that is worth a try, and ranks the groups."""
