"""`allotd provision`: starts and stops a pool's rented machines. `provisioner.py` says what is done for each."""
