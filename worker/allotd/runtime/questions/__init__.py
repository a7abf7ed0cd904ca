"""The running worker answers questions: what waits to be answered, whose turn it is, and where the work is done."""
