"""Which hosts to rent, who may use them, and when to give them back. `renting.py` says what a round does, in order."""
