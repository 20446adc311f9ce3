---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    controller-gen.kubebuilder.io/version: v0.23.0
  labels:
    clusterctl.cluster.x-k8s.io: ""
    clusterctl.cluster.x-k8s.io/move: ""
  name: deletepolicies.scaledown.cluster.x-k8s.io
spec:
  group: scaledown.cluster.x-k8s.io
  names:
    categories:
    - cluster-api
    kind: DeletePolicy
    listKind: DeletePolicyList
    plural: deletepolicies
    singular: deletepolicy
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.conditions[?(@.type=="Valid")].status
      name: Valid
      type: string
    - jsonPath: .spec.localData
      name: Local data
      type: string
    - jsonPath: .spec.maxDeleting
      name: Max deleting
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .status.conditions[?(@.type=="Valid")].message
      name: Message
      priority: 1
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: DeletePolicy says in which order the Machines of a shrinking
          MachineSet go.
        properties:
          apiVersion:
            description: |-
              APIVersion defines the versioned schema of this representation of an object.
              Servers should convert recognized schemas to the latest internal value, and
              may reject unrecognized values.
              More info: https://git.k8s.io/community/contributors/devel/sig-architecture/api-conventions.md#resources
            type: string
          kind:
            description: |-
              Kind is a string value representing the REST resource this object represents.
              Servers may infer this from the endpoint the client submits requests to.
              Cannot be updated.
              In CamelCase.
              More info: https://git.k8s.io/community/contributors/devel/sig-architecture/api-conventions.md#types-kinds
            type: string
          metadata:
            type: object
          spec:
            description: DeletePolicySpec is a policy. The built-in policies have
              this form too.
            properties:
              base:
                description: 'base names the built-in policy that supplies every field
                  that is left out: Custom, the default, or LeastDisruptive.'
                maxLength: 63
                type: string
              drain:
                description: drain says how the Machines' Nodes are emptied.
                properties:
                  loadBalancerDelay:
                    description: loadBalancerDelay excludes the Node from load balancers
                      after its last Pod has gone, and waits this long, such as 30s.
                    maxLength: 32
                    type: string
                  replaceFirst:
                    description: replaceFirst starts the replacement of a Deployment's
                      Pod, and waits until it is Ready, before it evicts the Pod.
                    type: boolean
                  waitForDoNotDisrupt:
                    description: |-
                      waitForDoNotDisrupt waits for the Pods that have karpenter.sh/do-not-disrupt or the autoscaler's
                      safe-to-evict: "false", instead of evicting them.
                    type: boolean
                type: object
              giveUpAfter:
                description: giveUpAfter withdraws a drain that has not ended after
                  this long, such as 30m, and takes the next Machine.
                maxLength: 32
                type: string
              interval:
                description: interval is the least time between the starts of two
                  healthy, unmarked Machines' departures from a set, such as 5m.
                maxLength: 32
                type: string
              localData:
                default: Keep
                description: 'localData says what becomes of a Machine that holds
                  node-local data: Keep, Last or Ignore.'
                maxLength: 32
                type: string
              maxDeleting:
                anyOf:
                - type: integer
                - type: string
                description: |-
                  maxDeleting bounds how many Machines of a set are leaving or deleting at once: a number, or a percentage of the
                  set's Machines, rounded up.
                x-kubernetes-int-or-string: true
              order:
                description: |-
                  order lists up to 32 rules. The first that tells two Machines apart decides. Machines that are deleting
                  or that the autoscaler has drained always come before, and age and name after. Left out, it is the order of the base.
                items:
                  description: OrderRule is a built-in criterion, or a named expression.
                  properties:
                    criterion:
                      description: criterion names a built-in criterion.
                      maxLength: 63
                      type: string
                    expression:
                      description: expression is CEL over machine, node and pods.
                        True goes before false, and a higher number before a lower.
                      maxLength: 4096
                      type: string
                    name:
                      description: name is what Events, metrics and plans call the
                        expression.
                      maxLength: 63
                      type: string
                  type: object
                maxItems: 32
                type: array
                x-kubernetes-list-type: atomic
              protect:
                description: protect lists up to 16 expressions. A scale-down never
                  takes a Machine for which one is true, or fails.
                items:
                  description: ProtectRule keeps Machines from scale-down.
                  properties:
                    expression:
                      description: expression is CEL over machine, node and pods.
                        True protects.
                      maxLength: 4096
                      type: string
                    name:
                      description: name is what conditions and plans call the expression.
                      maxLength: 63
                      type: string
                  required:
                  - expression
                  - name
                  type: object
                maxItems: 16
                type: array
                x-kubernetes-list-type: atomic
              requireFit:
                description: requireFit holds a Machine unless all its Pods are known
                  to have a place on the Nodes that stay.
                type: boolean
              undoWindow:
                description: undoWindow keeps a drained Machine for this long, such
                  as 10m. A scale-up within it gets the Machine back.
                maxLength: 32
                type: string
              windows:
                description: windows lists up to 16 recurring times. If there are
                  any, a healthy, unmarked Machine begins to leave only inside one.
                items:
                  description: Window is a recurring time at which Machines may begin
                    to leave.
                  properties:
                    duration:
                      description: duration is how long it stays open, such as 8h.
                      maxLength: 32
                      type: string
                    schedule:
                      description: schedule says when it opens, in cron's five fields,
                        such as "0 22 * * 1-5".
                      maxLength: 256
                      type: string
                    timeZone:
                      description: timeZone is the schedule's IANA zone, such as Europe/Berlin.
                        The default is UTC.
                      maxLength: 64
                      type: string
                  required:
                  - duration
                  - schedule
                  type: object
                maxItems: 16
                type: array
                x-kubernetes-list-type: atomic
            type: object
          status:
            description: DeletePolicyStatus says whether a policy can be used.
            properties:
              conditions:
                description: conditions holds Valid.
                items:
                  description: Condition contains details for one aspect of the current
                    state of this API Resource.
                  properties:
                    lastTransitionTime:
                      description: |-
                        lastTransitionTime is the last time the condition transitioned from one status to another.
                        This should be when the underlying condition changed.  If that is not known, then using the time when the API field changed is acceptable.
                      format: date-time
                      type: string
                    message:
                      description: |-
                        message is a human readable message indicating details about the transition.
                        This may be an empty string.
                      maxLength: 32768
                      type: string
                    observedGeneration:
                      description: |-
                        observedGeneration represents the .metadata.generation that the condition was set based upon.
                        For instance, if .metadata.generation is currently 12, but the .status.conditions[x].observedGeneration is 9, the condition is out of date
                        with respect to the current state of the instance.
                      format: int64
                      minimum: 0
                      type: integer
                    reason:
                      description: |-
                        reason contains a programmatic identifier indicating the reason for the condition's last transition.
                        Producers of specific condition types may define expected values and meanings for this field,
                        and whether the values are considered a guaranteed API.
                        The value should be a CamelCase string.
                        This field may not be empty.
                      maxLength: 1024
                      minLength: 1
                      pattern: ^[A-Za-z]([A-Za-z0-9_,:]*[A-Za-z0-9_])?$
                      type: string
                    status:
                      description: status of the condition, one of True, False, Unknown.
                      enum:
                      - "True"
                      - "False"
                      - Unknown
                      type: string
                    type:
                      description: type of condition in CamelCase or in foo.example.com/CamelCase.
                      maxLength: 316
                      pattern: ^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?(([A-Za-z0-9][-A-Za-z0-9_.]*)?[A-Za-z0-9])$
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
            type: object
        type: object
    served: true
    storage: true
    subresources:
      status: {}
