---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    controller-gen.kubebuilder.io/version: v0.23.0
  name: machineremovals.scaledown.cluster.x-k8s.io
spec:
  group: scaledown.cluster.x-k8s.io
  names:
    kind: MachineRemoval
    listKind: MachineRemovalList
    plural: machineremovals
    singular: machineremoval
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.machine
      name: Machine
      type: string
    - jsonPath: .spec.cause
      name: Cause
      type: string
    - jsonPath: .spec.rule
      name: Rule
      type: string
    - jsonPath: .status.outcome
      name: Outcome
      type: string
    - jsonPath: .spec.started
      name: Started
      type: date
    - jsonPath: .spec.reason
      name: Reason
      priority: 1
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: MachineRemoval is the record of one departure of a Machine. It
          outlives the Machine, and no decision reads it.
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
            description: MachineRemovalSpec says which Machine was to go, and why.
            properties:
              by:
                description: by names the field manager that had written the replicas,
                  such as kubectl, or the user who ran kubectl scaledown remove.
                type: string
              cause:
                description: cause is ScaleDown, Rollout, Remediation, Remove for
                  kubectl scaledown remove, or Deletion for any other delete of the
                  Machine.
                type: string
              clusterName:
                type: string
              machine:
                type: string
              machineDeployment:
                type: string
              machineSet:
                type: string
              node:
                type: string
              passedOver:
                description: passedOver lists up to 10 Machines that were held or
                  marked, and stayed while this one was chosen.
                items:
                  description: PassedOver is a Machine that stayed, and the rule that
                    kept it.
                  properties:
                    machine:
                      type: string
                    reason:
                      type: string
                    rule:
                      type: string
                  required:
                  - machine
                  - reason
                  - rule
                  type: object
                type: array
                x-kubernetes-list-type: atomic
              policy:
                type: string
              providerID:
                type: string
              reason:
                type: string
              replicas:
                description: replicas is the number that the set was shrinking to.
                format: int32
                type: integer
              rule:
                description: rule is the one that decided, and reason what it saw.
                type: string
              started:
                description: started is when the Machine was chosen, or else when
                  it was deleted.
                format: date-time
                type: string
            required:
            - cause
            - clusterName
            - machine
            - started
            type: object
          status:
            description: MachineRemovalStatus says how a departure went.
            properties:
              ended:
                format: date-time
                type: string
              message:
                description: message says why it was forced, withdrawn or given up.
                type: string
              outcome:
                description: outcome is UnderWay, Deleted, Forced (deleted after a
                  timeout), Withdrawn, GivenUp, or Moved (to another management cluster).
                type: string
              pods:
                description: pods names up to 50 of them.
                items:
                  type: string
                type: array
                x-kubernetes-list-type: atomic
              podsMoved:
                description: podsMoved counts the Pods that the drain has evicted.
                format: int32
                type: integer
              steps:
                description: steps are those that it has waited at, in order. One
                  that has not ended has the duration 0s.
                items:
                  description: Step is one part of a departure, and how long it took.
                  properties:
                    duration:
                      type: string
                    name:
                      type: string
                  required:
                  - duration
                  - name
                  type: object
                type: array
                x-kubernetes-list-type: atomic
            required:
            - outcome
            - podsMoved
            type: object
        required:
        - spec
        - status
        type: object
    served: true
    storage: true
    subresources: {}
