"""Rebuilding a pool from what it stored, and finding what is gone."""
