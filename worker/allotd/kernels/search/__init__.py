"""Places several tasks at once."""
