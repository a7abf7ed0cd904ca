"""Fetching the input topics, and gathering what each round reads."""
