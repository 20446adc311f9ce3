package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/utils/ptr"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-scaledown/capi-scaledown/api/v1alpha1"
	"github.com/capi-scaledown/capi-scaledown/deletepolicy"
	"github.com/capi-scaledown/capi-scaledown/internal/observe"
	"github.com/capi-scaledown/capi-scaledown/internal/text"
	"github.com/capi-scaledown/capi-scaledown/machine"
)

// open chooses between the cluster and the files. Offline, the kubeconfig plays no part, nor does its namespace.
func (p *planner) open() (err error) {
	if len(p.paths) == 0 {
		err = p.connect()
		p.from = p.reader()
		return err
	}
	p.offline, err = readFiles(p.In, p.paths...)
	p.namespace = *p.flags.Namespace
	p.from = observe.Reader{Management: p.offline, Connect: func(context.Context, client.ObjectKey) (client.Reader, error) { return p.offline, nil }}
	return err
}

// findPools returns the sets to plan, with the replicas to plan for.
func (p *planner) findPools(ctx context.Context, only setFilter) ([]*machine.Pool, error) {
	all, deployments, err := p.from.Sets(ctx, client.InNamespace(p.namespace))
	if err != nil {
		return nil, err
	}
	first, err := p.firstOf(all, only)
	if err != nil {
		return nil, err
	}
	selector := []client.ListOption{client.InNamespace(first.Namespace)}
	if p.offline == nil { // People leave labels out of files that they write.
		selector = append(selector, client.MatchingLabels{clusterv1.ClusterNameLabel: first.Spec.ClusterName})
	}
	machines, err := observe.Machines(ctx, p.from.Management, selector...)
	if err != nil {
		return nil, err
	}
	pools := slices.DeleteFunc(machine.Pools(all, deployments, machines), func(pool *machine.Pool) bool { return !only.picks(pool.Set) })
	slices.SortStableFunc(pools, func(a, b *machine.Pool) int { return b.Set.CreationTimestamp.Compare(a.Set.CreationTimestamp.Time) })
	active := slices.DeleteFunc(slices.Clone(pools), func(pool *machine.Pool) bool { return ptr.Deref(pool.Set.Spec.Replicas, 0) == 0 })
	switch {
	case len(active) > 1:
		p.uncertain = errors.New("a rollout is under way, and how the replicas are split between its MachineSets is Cluster API's choice")
		p.note("%v. Each set is shown in its order, at its current replicas", p.uncertain)
		return active, nil
	case len(active) == 0:
		active = pools[:1]
	}
	if pool := active[0]; p.replicas != nil {
		if owner := metav1.GetControllerOfNoCopy(pool.Set); only.kind == setKind.Kind && owner != nil {
			p.note("%s %s sets the replicas of this MachineSet, so scale that", owner.Kind, owner.Name)
		}
		pool.Set.Spec.Replicas, pool.Deployment = p.replicas, nil
	}
	return active, nil
}

// firstOf returns one of the sets that are picked, which must be in one namespace.
func (p *planner) firstOf(all []*clusterv1.MachineSet, only setFilter) (*clusterv1.MachineSet, error) {
	kind, name := only.kind, only.name
	namespaces, names := sets.New[string](), sets.New[string]()
	for _, set := range all {
		if names.Insert(strconv.Quote(set.Name)); only.picks(set) {
			namespaces.Insert(set.Namespace)
		}
	}
	switch {
	case len(names) == 0 && p.offline != nil:
		return nil, errors.New("the files hold no MachineSet; save clusters,machinesets,machines with kubectl get -o yaml")
	case len(namespaces) == 0 && p.offline != nil:
		return nil, fmt.Errorf("the files hold no %s %q; their MachineSets are %s", kind, name, text.List(sets.List(names), ", ", 10))
	case len(namespaces) == 0:
		return nil, fmt.Errorf("there is no %s %q with Machines in namespace %s", kind, name, p.namespace)
	case len(namespaces) > 1:
		return nil, fmt.Errorf("%s %q is in the namespaces %s; choose one with --namespace", kind, name, strings.Join(sets.List(namespaces), ", "))
	}
	return all[slices.IndexFunc(all, only.picks)], nil
}

func (p *planner) clusterOf(ctx context.Context, set *clusterv1.MachineSet) (*clusterv1.Cluster, error) {
	cluster, err := p.from.Cluster(ctx, set.Namespace, set.Spec.ClusterName)
	if p.offline != nil && apierrors.IsNotFound(err) {
		p.note("the files lack Cluster %s, so a policy or a pause set there is not seen", set.Spec.ClusterName)
		return &clusterv1.Cluster{Namespace: set.Namespace, Name: set.Spec.ClusterName}, nil
	}
	return cluster, err
}

func (p *planner) choosePolicy(ctx context.Context, set *clusterv1.MachineSet, cluster *clusterv1.Cluster) (*deletepolicy.Policy, error) {
	name, covered := machine.Scope{}.Policy(set, cluster)
	if !covered {
		name = "Custom"
		p.note("MachineSet %s has no delete policy, so today Cluster API chooses. This is what would happen after opting in", set.Name)
	}
	isFile := strings.ContainsAny(p.policy, `/\`) || p.policy == "-" || slices.Contains([]string{".yaml", ".yml", ".json"}, strings.ToLower(filepath.Ext(p.policy)))
	if !isFile {
		return p.from.Policy(ctx, set.Namespace, cmp.Or(p.policy, name))
	}
	file, err := readFiles(p.In, p.policy)
	if err != nil {
		return nil, err
	}
	policies, err := observe.List[v1alpha1.DeletePolicy](ctx, file, &v1alpha1.DeletePolicyList{})
	if err != nil || len(policies) != 1 {
		return nil, cmp.Or(err, fmt.Errorf("%s must hold one DeletePolicy, and holds %d", p.policy, len(policies)))
	}
	policies[0].UID = "" // It may be an edited copy of a stored one.
	return observe.Compile(policies[0])
}
