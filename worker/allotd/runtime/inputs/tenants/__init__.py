"""Reading tenants' `tasks`, so that nothing that one of them sends, or does to its topic, holds up the others.

    broker ─ fetcher ─ packed records ─ intake ─ queue ─ round

`feed.py` has one tenant's records and queue. `fetcher.py` fetches for all within one budget of memory, `intake.py`
gives each its share of a round, and `watch.py` makes sure of a topic before it is read, and shows lag and trouble.
"""
