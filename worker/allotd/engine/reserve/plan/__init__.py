"""Decides which waiting work gets a hold, and on what. Start at holding.py."""
