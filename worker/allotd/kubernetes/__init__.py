"""`allotd kubernetes`: an executor that offers a cluster's nodes as hosts, and runs their attempts as pods.

It keeps no records but the pods. What makes that safe:

- A pod's name follows from its attempt, so creating it twice makes one pod.
- A finalizer keeps the pod until the pool has ordered its attempt's stop. So an attempt that the pool lists, and that
  has no pod, was never started.
- Only the copy that holds the Lease creates pods. The Lease's uid is the executor's name, for all copies alike.
"""
