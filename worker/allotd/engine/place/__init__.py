"""Gives waiting work its turns, and moves work that must leave its host."""
