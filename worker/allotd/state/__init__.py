"""A pool's hosts, quotas and work, and how a message or a decision changes them."""
