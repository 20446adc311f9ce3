# Both optional components, to apply beside config/default.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
components:
  - ../prometheus
  - ../grafana
