# The status page and the metrics. They ask for no login, so keep them inside the cluster.
apiVersion: v1
kind: Service
metadata:
  name: allotd
spec:
  ports:
    - {name: http, port: 8650, targetPort: http}
