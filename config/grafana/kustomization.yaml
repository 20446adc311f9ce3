# The dashboards as ConfigMaps, for Grafana's sidecar. make generate writes the JSON from hack/dashboards.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
configMapGenerator:
  - name: capi-scaledown-dashboards
    namespace: capi-scaledown-system
    files:
      - capi-scaledown-fleet.json=fleet.json
      - capi-scaledown-machineset.json=machineset.json
    options:
      disableNameSuffixHash: true
      labels:
        app.kubernetes.io/name: capi-scaledown
        grafana_dashboard: "1"
