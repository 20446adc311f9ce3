apiVersion: v1
kind: Namespace
metadata:
  name: capi-scaledown-system
  labels:
    pod-security.kubernetes.io/enforce: restricted
    pod-security.kubernetes.io/warn: restricted
