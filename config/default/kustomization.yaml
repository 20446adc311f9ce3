apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: capi-scaledown-system
namePrefix: capi-scaledown-
labels:
  - includeSelectors: true
    pairs:
      app.kubernetes.io/name: capi-scaledown
resources:
  - namespace.yaml
  - ../crd
  - ../rbac
  - ../manager
  - ../webhook
  - ../certmanager
transformers:
  # kustomize takes these two kinds for namespaced.
  - |
    apiVersion: builtin
    kind: PatchTransformer
    metadata: {name: cluster-scoped}
    target: {kind: ValidatingAdmissionPolicy.*}
    patch: '[{"op": "remove", "path": "/metadata/namespace"}]'
