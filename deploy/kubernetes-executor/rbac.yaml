apiVersion: v1
kind: ServiceAccount
metadata: {name: allotd-kubernetes, namespace: allotd-system}
---
# In the whole cluster it only reads: the nodes, and the pods that take room on them.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: allotd-watch}
rules:
  - {apiGroups: [""], resources: [nodes, pods], verbs: [list, watch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: allotd-watch}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: allotd-watch}
subjects:
  - {kind: ServiceAccount, name: allotd-kubernetes, namespace: allotd-system}
---
# This is bound in each namespace that takes tasks, and never in the whole cluster.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: allotd-run-pods}
rules:
  - {apiGroups: [""], resources: [pods], verbs: [create, delete, patch]}
  - {apiGroups: [""], resources: [pods/log], verbs: [get]}
  - {apiGroups: [""], resources: [secrets], resourceNames: [allotd-secrets], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: allotd-run-pods, namespace: allotd-tasks}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: allotd-run-pods}
subjects:
  - {kind: ServiceAccount, name: allotd-kubernetes, namespace: allotd-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: allotd-lead, namespace: allotd-tasks}
rules:
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get, create, update]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: allotd-lead, namespace: allotd-tasks}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: allotd-lead}
subjects:
  - {kind: ServiceAccount, name: allotd-kubernetes, namespace: allotd-system}
