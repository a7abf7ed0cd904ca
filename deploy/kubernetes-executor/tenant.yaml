# One tenant's namespace. Put its id in place of TENANT: sed s/TENANT/ml/ tenant.yaml | kubectl apply -f -
apiVersion: v1
kind: Namespace
metadata:
  name: allotd-tasks-tenant-TENANT
  labels:
    pod-security.kubernetes.io/enforce: baseline
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: allotd-run-pods, namespace: allotd-tasks-tenant-TENANT}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: allotd-run-pods}
subjects:
  - {kind: ServiceAccount, name: allotd-kubernetes, namespace: allotd-system}
---
# Only its own pods can connect to its pods, if the cluster's network enforces policies.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: allotd-own-pods-only, namespace: allotd-tasks-tenant-TENANT}
spec:
  podSelector: {}
  ingress:
    - from: [{podSelector: {}}]
