package oracle

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-scaledown/capi-scaledown/deletepolicy/fit"
)

// stage is a fleet in the API server. After its first error it does nothing more.
type stage struct {
	*fleet
	api *scheduler
	err error
	// live holds the object that stands for each of the fleet's Pods now, and where its Node.
	live  map[string]*corev1.Pod
	where map[string]string
	// nodes are those that exist, and touched those that were cordoned or deleted.
	nodes   map[string]*corev1.Node
	touched []string
	serial  int
}

func newStage(api *scheduler, f *fleet) *stage {
	return &stage{fleet: f, api: api, live: map[string]*corev1.Pod{}, where: map[string]string{}, nodes: map[string]*corev1.Node{}}
}

func (s *stage) do(step func() error) {
	if s.err == nil {
		s.err = step()
	}
}

func createAll[T client.Object](ctx context.Context, s *stage, objects []T) (stored []T) {
	for _, object := range objects {
		object = object.DeepCopyObject().(T)
		s.do(func() error { return s.api.Create(ctx, object) })
		stored = append(stored, object)
	}
	return stored
}

// build creates the fleet, and returns it as the API server has completed it.
func (s *stage) build(ctx context.Context) fit.Snapshot {
	stored := fit.Snapshot{Namespaces: createAll(ctx, s, s.Namespaces), Volumes: createAll(ctx, s, s.Volumes), Claims: createAll(ctx, s, s.Claims)}
	for _, node := range s.Nodes {
		stored.Nodes = append(stored.Nodes, s.putNode(ctx, node).DeepCopy())
	}
	stored.Pods = createAll(ctx, s, s.Pods)
	for _, pod := range stored.Pods {
		s.live[pod.Name], s.where[pod.Name] = pod, pod.Spec.NodeName
	}
	return stored
}

// putNode makes a Node exist with this spec. A new one comes with the taint of a Node that is not Ready.
func (s *stage) putNode(ctx context.Context, want *corev1.Node) *corev1.Node {
	if s.nodes[want.Name] == nil {
		s.nodes[want.Name] = createAll(ctx, s, []*corev1.Node{want})[0]
	}
	node := s.nodes[want.Name]
	node.Spec = *want.Spec.DeepCopy()
	s.do(func() error { return s.api.Update(ctx, node) })
	return node
}

func (s *stage) node(name string) *corev1.Node {
	return s.Nodes[slices.IndexFunc(s.Nodes, func(n *corev1.Node) bool { return n.Name == name })].DeepCopy()
}

// cordon also brings a deleted Node back.
func (s *stage) cordon(ctx context.Context, names ...string) {
	for _, name := range names {
		node := s.node(name)
		if !node.Spec.Unschedulable {
			node.Spec.Unschedulable, node.Spec.Taints = true, append(node.Spec.Taints, cordon)
		}
		s.putNode(ctx, node)
	}
	s.touched = append(s.touched, names...)
	s.catchUp(ctx)
}

func (s *stage) deleteNodes(ctx context.Context, names []string) {
	for _, name := range names {
		s.do(func() error { return s.api.Delete(ctx, s.nodes[name]) })
		delete(s.nodes, name)
	}
	s.catchUp(ctx)
}

// catchUp waits until the scheduler has seen every change to Nodes so far. It sees them in order, so it has once it
// places a Pod on a Node that is newer than they are.
func (s *stage) catchUp(ctx context.Context) {
	s.serial++
	name := fmt.Sprint(s.name, "-probe-", s.serial)
	node := &corev1.Node{Name: name, Labels: map[string]string{fleetLabel: name}}
	node.Status.Allocatable = corev1.ResourceList{corev1.ResourcePods: mebibytes(1)}
	s.do(func() error { return s.api.Create(ctx, node) })
	for got := (outcome{}); got.node == "" && s.err == nil; {
		s.serial++
		got, s.err = s.api.schedule(ctx, &corev1.Pod{
			Namespace: s.Namespaces[0].Name, Name: fmt.Sprint("probe-", s.serial),
			Spec: corev1.PodSpec{
				Containers: []corev1.Container{{Name: "main", Image: "none"}}, NodeSelector: node.Labels,
				Tolerations: []corev1.Toleration{{Operator: corev1.TolerationOpExists}},
			},
		})
	}
	s.do(func() error { return s.api.Delete(ctx, node) })
}

// replacement is a new Pod in place of the fleet's Pod of that name.
func (s *stage) replacement(name string) *corev1.Pod {
	pod := s.Pods[slices.IndexFunc(s.Pods, func(p *corev1.Pod) bool { return p.Name == name })].DeepCopy()
	s.serial++
	pod.Name, s.live[name] = fmt.Sprint(name, "-", s.serial), pod
	return pod
}

// submit gives the scheduler a replacement. If node is set, it fits nowhere else.
func (s *stage) submit(ctx context.Context, name, node string) (got outcome) {
	pod := s.replacement(name)
	if pod.Spec.NodeName = ""; node != "" {
		requestOne(pod, seat(node))
	}
	s.do(func() (err error) {
		got, err = s.api.schedule(ctx, pod)
		return err
	})
	s.where[name] = got.node
	return got
}

func (s *stage) remove(ctx context.Context, name string) {
	if pod := s.live[name]; pod != nil {
		s.do(func() error { return s.api.Delete(ctx, pod.DeepCopy()) })
	}
	s.live[name], s.where[name] = nil, ""
}

// reset puts every Node and Pod back as it was built.
func (s *stage) reset(ctx context.Context) {
	for _, name := range s.touched {
		s.putNode(ctx, s.node(name))
	}
	s.touched = nil
	for _, pod := range s.Pods {
		if s.where[pod.Name] != pod.Spec.NodeName {
			s.remove(ctx, pod.Name)
			createAll(ctx, s, []*corev1.Pod{s.replacement(pod.Name)})
			s.where[pod.Name] = pod.Spec.NodeName
		}
	}
}

// strike deletes the Nodes, which would slow the scheduler down, and returns the first error.
func (s *stage) strike(ctx context.Context) error {
	return cmp.Or(s.err, s.api.DeleteAllOf(ctx, &corev1.Node{}, client.MatchingLabels{fleetLabel: s.name}))
}
