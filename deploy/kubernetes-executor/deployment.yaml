apiVersion: apps/v1
kind: Deployment
metadata: {name: allotd-kubernetes, namespace: allotd-system}
spec:
  # One leads, and the other stands by.
  replicas: 2
  selector:
    matchLabels: {app.kubernetes.io/name: allotd-kubernetes}
  template:
    metadata:
      labels: {app.kubernetes.io/name: allotd-kubernetes}
    spec:
      serviceAccountName: allotd-kubernetes
      # A Service named allotd would otherwise set ALLOTD_* variables.
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/name: allotd-kubernetes}
      containers:
        - name: executor
          image: allotd
          args: [kubernetes]
          envFrom:
            - configMapRef: {name: allotd-kubernetes}
          env:
            - name: ALLOTD_SASL_USERNAME
              valueFrom:
                secretKeyRef: {name: allotd-executor-kafka, key: username}
            - {name: ALLOTD_SASL_PASSWORD_FILE, value: /etc/allotd/kafka/password}
            - {name: ALLOTD_POD_TEMPLATE, value: /etc/allotd/template/pod.yaml}
          resources:
            requests: {cpu: 250m, memory: 512Mi}
            limits: {memory: 2Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: kafka, mountPath: /etc/allotd/kafka, readOnly: true}
            - {name: template, mountPath: /etc/allotd/template, readOnly: true}
            # Tasks' output waits here for Kafka.
            - {name: tmp, mountPath: /tmp}
      volumes:
        - name: kafka
          secret: {secretName: allotd-executor-kafka, defaultMode: 0440}
        - name: template
          configMap: {name: allotd-pod-template}
        - name: tmp
          emptyDir: {}
