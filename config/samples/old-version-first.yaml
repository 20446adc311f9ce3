# After the broken Machines, those with the oldest Kubernetes version go.
apiVersion: scaledown.cluster.x-k8s.io/v1alpha1
kind: DeletePolicy
metadata:
  name: old-version-first
spec:
  order:
    - criterion: NoNode
    - criterion: Marked
    - criterion: NotReady
    - criterion: Failed
    - criterion: Updating
    - name: old-version
      # A higher number goes sooner. A Machine with no version fails the rule, and goes last.
      expression: >-
        -(semver(machine.spec.version, true).minor() * 1000 + semver(machine.spec.version, true).patch())
