package chaos

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"syscall"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/cluster-api/controllers/external"

	"github.com/capi-scaledown/capi-scaledown/e2e/sandbox"
	"github.com/capi-scaledown/capi-scaledown/e2e/sandbox/sim"
	"github.com/capi-scaledown/capi-scaledown/internal/observe"
)

// The two faults that only slow packets down.
const (
	managementDelayed = "management delayed"
	workloadDelayed   = "workload delayed"
)

// saboteur breaks the programs and their paths, one fault at a time. The actors break their own workload clusters.
type saboteur struct {
	*run
	ctx  context.Context //nolint:containedctx // It lives for one call of injectFaults.
	dice *rand.Rand
}

var faults = []struct {
	name   string
	inject func(s *saboteur, leader *sandbox.Process) error
}{
	{"leader killed", func(_ *saboteur, leader *sandbox.Process) error {
		leader.Kill()
		return nil
	}},
	{"leader frozen", func(s *saboteur, leader *sandbox.Process) error {
		leader.Signal(syscall.SIGSTOP)
		s.pause(7*time.Second, 9*time.Second)
		leader.Signal(syscall.SIGCONT)
		s.pause(time.Second, 2*time.Second) // It acts for a moment on what it knew, before it finds out.
		return nil
	}},
	{"both managers killed", func(s *saboteur, _ *sandbox.Process) error {
		for _, manager := range s.box.Managers {
			manager.Kill()
		}
		s.outage()
		return nil
	}},
	{"upgrade", (*saboteur).upgrade},
	{"core killed", func(s *saboteur, _ *sandbox.Process) error {
		s.box.Core.Kill()
		return nil
	}},
	{"etcd killed", func(s *saboteur, _ *sandbox.Process) error { return s.box.CrashEtcd(s.ctx, s.outage) }},
	{"management API server killed", func(s *saboteur, _ *sandbox.Process) error { return s.box.Management.Crash(s.ctx, s.outage) }},
	{"workload API server killed", func(s *saboteur, _ *sandbox.Process) error { return s.box.Workload.Crash(s.ctx, s.outage) }},
	{"management cut", func(s *saboteur, _ *sandbox.Process) error {
		s.box.ManagerLink.Cut()
		s.outage()
		return nil
	}},
	{managementDelayed, func(s *saboteur, _ *sandbox.Process) error {
		s.box.ManagerLink.Delay(time.Duration(50+s.dice.IntN(200)) * time.Millisecond)
		s.pause(4*time.Second, 8*time.Second)
		return nil
	}},
}

// injectFaults goes on until the actors have ended.
func (r *run) injectFaults(ctx context.Context, ended <-chan struct{}) error {
	s := &saboteur{run: r, ctx: ctx, dice: r.random(-1)}
	for {
		for _, i := range s.dice.Perm(len(faults)) {
			if err := s.revive(); err != nil {
				return err
			}
			s.pause(10*time.Second, 18*time.Second)
			_ = s.restoreInfraMachines() // The next round tries again.
			select {
			case <-ended:
				return nil
			default:
			}
			if leader := r.box.Leader(ctx); leader != nil {
				_, _ = fmt.Fprintf(r.Progress, "%s after %d scale-downs: %s\n", time.Now().Format(time.TimeOnly), r.scaleDowns.Load(), faults[i].name)
				r.fault(faults[i].name)
				if err := faults[i].inject(s, leader); err != nil {
					return fmt.Errorf("%s: %w", faults[i].name, err)
				}
				r.box.ManagerLink.Restore()
			}
		}
	}
}

// revive starts what has exited, as a kubelet would. A leader that lost its Lease in the fault may exit only now.
func (s *saboteur) revive() (err error) {
	for range 3 {
		if err = cmp.Or(s.box.StartManagers(s.ctx), s.box.Core.Start(s.ctx)); err == nil {
			break
		}
	}
	return err
}

// restoreInfraMachines does an operator's part. When the answer to its creation of a Machine is lost, core deletes
// the InfraMachine, and then fails on that Machine for ever.
func (s *saboteur) restoreInfraMachines() error {
	server := s.box.Management
	infras := &metav1.PartialObjectMetadataList{}
	infras.SetGroupVersionKind(sim.Object("SimMachineList", "", "").GroupVersionKind())
	err := server.List(s.ctx, infras)
	machines, listErr := observe.Machines(s.ctx, server)
	if err != nil || listErr != nil {
		return cmp.Or(err, listErr)
	}
	for _, m := range machines {
		if m.DeletionTimestamp != nil || time.Since(m.CreationTimestamp.Time) < 10*time.Second ||
			slices.ContainsFunc(infras.Items, func(infra metav1.PartialObjectMetadata) bool { return infra.Name == m.Name }) {
			continue
		}
		template := sim.Object("SimMachineTemplate", m.Namespace, m.Labels[sandbox.PoolLabel])
		_, _, createErr := external.CreateFromTemplate(s.ctx, &external.CreateFromTemplateInput{
			Client: server, Namespace: m.Namespace, Name: m.Name, ClusterName: m.Spec.ClusterName, Labels: m.Labels,
			TemplateRef: &corev1.ObjectReference{APIVersion: template.GetAPIVersion(), Kind: template.GetKind(), Namespace: m.Namespace, Name: template.GetName()},
		})
		if err = errors.Join(err, createErr); createErr == nil {
			s.turn("repair of a Machine that core half made")
		}
	}
	return err
}

func (s *saboteur) pause(least, most time.Duration) {
	select {
	case <-time.After(least + time.Duration(s.dice.Int64N(int64(most-least)))):
	case <-s.ctx.Done():
	}
}

func (s *saboteur) outage() { s.pause(500*time.Millisecond, 6*time.Second) }

// upgrade does what clusterctl does. Nothing guards a person's delete meanwhile, so nobody races for a master.
func (s *saboteur) upgrade(*sandbox.Process) error {
	s.upgrading.Lock()
	defer s.upgrading.Unlock()
	s.box.StopManagers()
	reinstall, err := s.box.RemoveAdmissionRules(s.ctx)
	s.pause(3*time.Second, 8*time.Second)
	return cmp.Or(err, reinstall(), s.revive())
}
