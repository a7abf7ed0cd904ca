apiVersion: apps/v1
kind: Deployment
metadata:
  name: allotd
spec:
  replicas: 2
  # A new worker is ready once it has caught up, so there is always one to take over.
  strategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  template:
    metadata:
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "8650"
    spec:
      automountServiceAccountToken: false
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
            matchLabels: {app.kubernetes.io/name: allotd}
      containers:
        - name: worker
          image: allotd
          args: [run]
          envFrom:
            - configMapRef: {name: allotd}
          env:
            - name: ALLOTD_SASL_USERNAME
              valueFrom:
                secretKeyRef: {name: allotd-kafka, key: username}
            - name: ALLOTD_SASL_PASSWORD_FILE
              value: /etc/allotd/kafka/password
            # Without this Secret there is no status page, only the probes and the metrics.
            - name: ALLOTD_PAGE_PASSWORD
              valueFrom:
                secretKeyRef: {name: allotd-page, key: password, optional: true}
          ports:
            - {name: http, containerPort: 8650}
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 2
            timeoutSeconds: 5
            failureThreshold: 150
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 5
            timeoutSeconds: 5
          # No cpu limit: a throttled leader misses its heartbeats.
          resources:
            requests: {cpu: "1", memory: 2Gi}
            limits: {memory: 2Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: kafka, mountPath: /etc/allotd/kafka, readOnly: true}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - name: kafka
          secret: {secretName: allotd-kafka, defaultMode: 0440}
        - name: tmp
          emptyDir: {}
