# Two workers of one pool. See docs/deploy.md for the Secret that they need, and for an overlay.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - deployment.yaml
  - disruption-budget.yaml
  - service.yaml
labels:
  - pairs: {app.kubernetes.io/name: allotd}
    includeSelectors: true
images:
  # A name that can never resolve: an overlay gives the image that you built.
  - {name: allotd, newName: registry.invalid/allotd, newTag: 0.3.0}
configMapGenerator:
  - name: allotd
    literals:
      - ALLOTD_BROKERS=kafka:9093
      - ALLOTD_POOL=default
      - ALLOTD_TLS=true
      - ALLOTD_SASL_MECHANISM=SCRAM-SHA-512
