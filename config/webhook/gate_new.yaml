# A Machine that is created while no manager leads has no label, so the gate would fail open for it, and as the newest
# it is core's first pick. This rule runs in the API server, and holds core back until the Machine is labelled.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: gate-new
spec:
  # The API server evaluates it once for each MachineSet in the namespace.
  paramKind: {apiVersion: cluster.x-k8s.io/v1beta2, kind: MachineSet}
  failurePolicy: Ignore
  matchConstraints:
    resourceRules:
      - {apiGroups: [cluster.x-k8s.io], apiVersions: [v1beta2], operations: [DELETE], resources: [machines]}
    objectSelector:
      matchExpressions:
        - {key: scaledown.cluster.x-k8s.io/covered, operator: DoesNotExist}
  matchConditions:
    - name: by-core
      expression: >-
        request.userInfo.username.matches('^system:serviceaccount:[^:]+:capi-manager$')
    - name: in-this-set
      expression: >-
        oldObject.metadata.?ownerReferences.orValue([]).exists(o, o.uid == params.metadata.uid)
    - name: first-delete-and-no-move
      expression: >-
        !has(oldObject.metadata.deletionTimestamp) &&
        !('clusterctl.cluster.x-k8s.io/delete-for-move' in oldObject.metadata.?annotations.orValue({}))
  validations:
    - expression: >-
        has(params.metadata.deletionTimestamp) ||
        !params.?status.?conditions.orValue([]).exists(c, c.type == 'ScaleDownCovered')
      reason: Forbidden
      message: >-
        the Machine's set has a delete policy, and capi-scaledown has not taken this Machine on yet.
        If that lasts, run kubectl scaledown doctor
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: gate-new
spec:
  policyName: gate-new
  paramRef: {selector: {}, parameterNotFoundAction: Allow}
  validationActions: [Deny]
