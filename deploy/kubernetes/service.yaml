# The metrics, and the status page if it has a password. Neither is encrypted, so keep them inside the cluster.
apiVersion: v1
kind: Service
metadata:
  name: allotd
spec:
  ports:
    - {name: http, port: 8650, targetPort: http}
