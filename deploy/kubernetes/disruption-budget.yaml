apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: allotd
spec:
  minAvailable: 1
  selector:
    matchLabels: {app.kubernetes.io/name: allotd}
