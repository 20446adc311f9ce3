package api

// ScaleDownCondition on a MachineSet is True when no Machine is surplus. Otherwise it says what the set waits for.
const ScaleDownCondition = "ScaleDownSettled"

// Reasons of ScaleDownCondition.
const (
	ReasonSettled         = "Settled"
	ReasonChoosing        = "ChoosingVictims"
	ReasonDeleting        = "Deleting"
	ReasonDrainStuck      = "DrainStuck"
	ReasonMaxDeleting     = "MaxDeleting"
	ReasonProtected       = "Protected"
	ReasonEvidenceMissing = "EvidenceMissing"
	ReasonPolicyUnusable  = "PolicyUnusable"
	ReasonDeleteFailed    = "DeleteFailed"
	// ReasonUnknownCoreUser means that a user whom the manager does not know as core reconciles the set.
	ReasonUnknownCoreUser = "UnknownCoreUser"
)

// CoveredCondition is on a MachineSet while the manager covers it, with the policy's name as its message.
// The API server reads it to hold back Cluster API's deletes of Machines that have no CoveredLabel yet.
const CoveredCondition = "ScaleDownCovered"

// UnknownCoreCondition on a MachineSet has that user's name as its message.
const UnknownCoreCondition = "ScaleDownUnknownCoreUser"

// DrainedCondition on a deleting Machine is the drain report.
const DrainedCondition = "ScaleDownDrained"

// Reasons of DrainedCondition, besides ReasonDrainStuck.
const (
	ReasonWaitingForHooks = "WaitingForOtherHooks"
	ReasonDraining        = "Draining"
	ReasonDetaching       = "WaitingForVolumeDetach"
	ReasonReleased        = "Released"
)

// HeldCondition on a deleting Machine or Cluster says which protection holds the deletion.
const HeldCondition = "ScaleDownHeld"

// ValidCondition on a DeletePolicy says whether it compiles.
const ValidCondition = "Valid"

// Conditions lists the conditions that the manager writes on Cluster API's objects.
var Conditions = []string{ScaleDownCondition, CoveredCondition, UnknownCoreCondition, DrainedCondition, HeldCondition}
