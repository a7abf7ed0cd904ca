"""Checks each message against the pool, and applies it or says why not."""
