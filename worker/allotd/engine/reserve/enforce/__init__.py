"""Keeps other work out of what is held, kept for guarantees, spare or over a ceiling. Start at reserved.py."""
