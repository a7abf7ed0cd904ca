"""Wire types, quantities and reason codes."""
