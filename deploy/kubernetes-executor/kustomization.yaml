# `allotd kubernetes`, for one pool. See docs/kubernetes.md for the Secret that it needs, and for an overlay.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - namespaces.yaml
  - rbac.yaml
  - deployment.yaml
images:
  # A name that can never resolve: an overlay gives the image that you built.
  - {name: allotd, newName: registry.invalid/allotd, newTag: 0.3.0}
configMapGenerator:
  - name: allotd-kubernetes
    namespace: allotd-system
    literals:
      - ALLOTD_BROKERS=kafka:9093
      - ALLOTD_POOL=default
      - ALLOTD_TLS=true
      - ALLOTD_SASL_MECHANISM=SCRAM-SHA-512
      - ALLOTD_NAMESPACE=allotd-tasks
  - name: allotd-pod-template
    namespace: allotd-system
    files: [pod.yaml]
