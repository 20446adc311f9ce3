package machine

import (
	"regexp"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"

	"github.com/capi-scaledown/capi-scaledown/api"
)

// volume is data that lives on Nodes rather than in a zone, and that its claim has not agreed to lose.
type volume struct {
	claim string
	// nodes maps each Node that reaches the data to whether it stays.
	nodes map[string]bool
}

func (v *volume) onlyOn(node string, leaving sets.Set[string]) bool {
	for other, stays := range v.nodes {
		if other != node && stays && !leaving.Has(other) {
			return false
		}
	}
	return true
}

// areaKey matches the topology keys of drivers whose disks outlive any Node, even the only one in their zone.
var areaKey = regexp.MustCompile(`(?i)(zone|region|location|datacenter|\b(az|os|arch))(-?id)?$`)

// NodeBound reports whether pv is claimed and tied to Nodes, not just to a zone.
func NodeBound(pv *corev1.PersistentVolume) bool {
	if pv.Spec.ClaimRef == nil || pv.Spec.NodeAffinity == nil || pv.Spec.NodeAffinity.Required == nil ||
		pv.Status.Phase == corev1.VolumeReleased || pv.Status.Phase == corev1.VolumeAvailable {
		return false
	}
	return pv.Spec.Local != nil || pv.Spec.HostPath != nil ||
		!slices.ContainsFunc(pv.Spec.NodeAffinity.Required.NodeSelectorTerms, func(term corev1.NodeSelectorTerm) bool {
			return len(term.MatchFields) == 0 && len(nodeRequirements(term)) == 0
		})
}

// nodeRequirements are the parts of term that do not name an area.
func nodeRequirements(term corev1.NodeSelectorTerm) []corev1.NodeSelectorRequirement {
	return slices.DeleteFunc(slices.Clone(term.MatchExpressions), func(r corev1.NodeSelectorRequirement) bool {
		return areaKey.MatchString(r.Key)
	})
}

func localVolumes(w Workload, byNode map[string]*Facts) []*volume {
	if len(w.Volumes) == 0 {
		return nil
	}
	expendable, leaving := expendableClaims(w), sets.New(w.Leaving...)
	index := nodeIndex{nodes: w.Nodes, byLabel: map[string]map[string][]*corev1.Node{}}
	var volumes []*volume
	for _, pv := range w.Volumes {
		if !NodeBound(pv) {
			continue
		}
		v := &volume{claim: pv.Spec.ClaimRef.Namespace + "/" + pv.Spec.ClaimRef.Name, nodes: map[string]bool{}}
		if expendable[v.claim] {
			continue
		}
		required := pv.Spec.NodeAffinity.Required
		selector := nodeaffinity.NewLazyErrorNodeSelector(required)
		for _, term := range required.NodeSelectorTerms {
			for _, node := range index.candidates(term) {
				if matches, err := selector.Match(node); matches || err != nil {
					v.nodes[node.Name] = err == nil && !leaving.Has(node.Name)
				}
			}
			// A cloud controller deletes the Node of a stopped VM. Its disk is still there, and only the name is left to go by.
			for _, r := range append(nodeRequirements(term), term.MatchFields...) {
				for _, name := range r.Values {
					if f := byNode[name]; f != nil && f.Node == nil && r.Operator == corev1.NodeSelectorOpIn {
						v.nodes[name] = false
					}
				}
			}
		}
		volumes = append(volumes, v)
	}
	return volumes
}

// expendableClaims are ephemeral claims, claims that opt in, and claims whose Pods all opt in.
func expendableClaims(w Workload) map[string]bool {
	expendable := map[string]bool{}
	for _, pod := range w.Pods {
		for i := range pod.Spec.Volumes {
			if source := pod.Spec.Volumes[i].PersistentVolumeClaim; source != nil {
				claim := pod.Namespace + "/" + source.ClaimName
				soFar, seen := expendable[claim]
				expendable[claim] = (soFar || !seen) && api.IsTrue(pod.Annotations[api.CarinaMigrationAnnotation])
			}
		}
	}
	for _, claim := range w.Claims {
		key, choice := claim.Namespace+"/"+claim.Name, claim.Annotations[api.AllowDataLossAnnotation]
		if owner := metav1.GetControllerOfNoCopy(claim); api.IsTrue(choice) || owner != nil && owner.Kind == "Pod" {
			expendable[key] = true
		}
		if api.IsFalse(choice) {
			expendable[key] = false
		}
	}
	return expendable
}

// nodeIndex spares each volume a scan of all Nodes.
type nodeIndex struct {
	nodes   []*corev1.Node
	byLabel map[string]map[string][]*corev1.Node
}

// candidates returns a superset of the Nodes that match term.
func (x nodeIndex) candidates(term corev1.NodeSelectorTerm) []*corev1.Node {
	best := x.nodes
	for _, r := range term.MatchExpressions {
		if r.Operator != corev1.NodeSelectorOpIn {
			continue
		}
		if x.byLabel[r.Key] == nil {
			x.byLabel[r.Key] = map[string][]*corev1.Node{}
			for _, node := range x.nodes {
				x.byLabel[r.Key][node.Labels[r.Key]] = append(x.byLabel[r.Key][node.Labels[r.Key]], node)
			}
		}
		var found []*corev1.Node
		for _, value := range r.Values {
			found = append(found, x.byLabel[r.Key][value]...)
		}
		if len(found) < len(best) {
			best = found
		}
	}
	return best
}
