apiVersion: cert-manager.io/v1
kind: Issuer
metadata:
  name: selfsigned
  namespace: system
spec:
  selfSigned: {}
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  name: webhook
  namespace: system
spec:
  secretName: capi-scaledown-webhook-cert
  secretTemplate:
    labels:
      app.kubernetes.io/name: capi-scaledown
  issuerRef: {kind: Issuer, name: capi-scaledown-selfsigned}
  dnsNames:
    - capi-scaledown-webhook.capi-scaledown-system.svc
    - capi-scaledown-webhook.capi-scaledown-system.svc.cluster.local
