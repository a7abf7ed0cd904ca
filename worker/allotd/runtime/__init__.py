"""The round loop, Kafka intake and publishing, leadership and HTTP."""
