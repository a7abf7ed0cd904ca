"""The worker's log on Apache Kafka."""
