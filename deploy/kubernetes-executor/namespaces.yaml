# The executor and its login to Kafka are kept apart from the tasks.
apiVersion: v1
kind: Namespace
metadata:
  name: allotd-system
  labels:
    pod-security.kubernetes.io/enforce: restricted
---
# Whoever may create pods here could otherwise create a privileged one, and so be root on any node.
apiVersion: v1
kind: Namespace
metadata:
  name: allotd-tasks
  labels:
    pod-security.kubernetes.io/enforce: baseline
