apiVersion: v1
kind: Service
metadata:
  name: capi-scaledown-metrics
  namespace: capi-scaledown-system
  labels:
    app.kubernetes.io/name: capi-scaledown
spec:
  selector:
    app.kubernetes.io/name: capi-scaledown
  ports:
    - {name: metrics, port: 8443, targetPort: metrics}
---
# The endpoint's certificate is self-signed, so it is sent a token that can read metrics and nothing else.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: capi-scaledown-metrics
  namespace: capi-scaledown-system
  labels:
    app.kubernetes.io/name: capi-scaledown
---
apiVersion: v1
kind: Secret
type: kubernetes.io/service-account-token
metadata:
  name: capi-scaledown-metrics
  namespace: capi-scaledown-system
  labels:
    app.kubernetes.io/name: capi-scaledown
  annotations:
    kubernetes.io/service-account.name: capi-scaledown-metrics
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: capi-scaledown-metrics
  labels:
    app.kubernetes.io/name: capi-scaledown
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: capi-scaledown-metrics-reader}
subjects:
  - {kind: ServiceAccount, name: capi-scaledown-metrics, namespace: capi-scaledown-system}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: capi-scaledown
  namespace: capi-scaledown-system
  labels:
    app.kubernetes.io/name: capi-scaledown
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: capi-scaledown
  endpoints:
    - port: metrics
      scheme: https
      tlsConfig: {insecureSkipVerify: true}
      authorization:
        credentials: {name: capi-scaledown-metrics, key: token}
      # The namespace label must stay that of the Cluster.
      honorLabels: true
