"""allotd: a scheduling worker over Kafka."""

__version__ = "0.3.0"
