# After the broken Machines, spot and other interruptible instances go.
apiVersion: scaledown.cluster.x-k8s.io/v1alpha1
kind: DeletePolicy
metadata:
  name: spot-first
spec:
  order:
    - criterion: NoNode
    - criterion: Marked
    - criterion: NotReady
    - criterion: Failed
    - criterion: Updating
    - name: spot
      # Cluster API sets this label when the InfraMachine's status.interruptible is true.
      expression: "'cluster.x-k8s.io/interruptible' in node.metadata.labels"
