"""Talking to Kafka, for the worker and the client alike.

aiokafka supplies the connections, the logins and the wire formats. Its consumer and producer are not used: they retry
in silence and for ever, wait on a broker that has left the cluster, and unpack a batch of any size.

Failures are aiokafka's error classes. One whose `retriable` is true may pass by itself.
"""
