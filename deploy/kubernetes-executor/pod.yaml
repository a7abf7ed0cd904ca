# What every task's pod has. An overlay replaces this file.
metadata:
  labels:
    app.kubernetes.io/managed-by: allotd
