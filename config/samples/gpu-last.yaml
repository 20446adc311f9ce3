# After the broken Machines, those without a GPU go, then those whose GPUs are idle.
apiVersion: scaledown.cluster.x-k8s.io/v1alpha1
kind: DeletePolicy
metadata:
  name: gpu-last
spec:
  order:
    - criterion: NoNode
    - criterion: Marked
    - criterion: NotReady
    - criterion: Failed
    - criterion: Updating
    - name: no-gpu
      expression: >-
        node.status.capacity[?'nvidia.com/gpu'].orValue('0') == '0'
    - name: gpu-idle
      expression: >-
        !pods.exists(p, p.spec.containers.exists(c, 'nvidia.com/gpu' in c.resources.limits))
