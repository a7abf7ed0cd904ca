"""Taking the lead, and what a leader does: rounds, commits and snapshots."""
