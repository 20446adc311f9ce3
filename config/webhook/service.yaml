apiVersion: v1
kind: Service
metadata:
  name: webhook
  namespace: system
spec:
  ports:
    - {name: webhook, port: 443, targetPort: webhook}
