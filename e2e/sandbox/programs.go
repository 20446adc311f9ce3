package sandbox

import (
	"context"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
)

// Programs says where the sources and programs are.
type Programs struct {
	// Root is this repository.
	Root             string
	ClusterAPI       Release
	kubernetes, core string
}

// FindPrograms fetches the Kubernetes programs and builds Cluster API's manager, unless that is done. The variable
// SANDBOX_CLUSTER_API names an older release of Cluster API, such as v1.13.6, in place of the one in stockModule.
func FindPrograms(ctx context.Context, progress io.Writer) (Programs, error) {
	var p Programs
	gomod, err := p.output(ctx, progress, "go", "env", "GOMOD")
	if err != nil {
		return p, err
	}
	p.Root = filepath.Dir(gomod)
	if p.kubernetes, err = p.output(ctx, progress, "bash", "hack/kubernetes.sh"); err != nil {
		return p, err
	}
	if p.ClusterAPI, err = p.findRelease(ctx, progress, os.Getenv("SANDBOX_CLUSTER_API")); err != nil {
		return p, err
	}
	p.core, err = p.BuildStock(ctx, progress, "core", p.ClusterAPI.coreFolder())
	return p, err
}

// Kubernetes is the path of etcd, kubectl or a kube-* program.
func (p Programs) Kubernetes(name string) string { return filepath.Join(p.kubernetes, name) }

// Built is the path of a program that Build has built.
func (p Programs) Built(name string) string { return filepath.Join(p.Root, ".tools", "bin", name) }

// Build builds a main package into the tool folder and returns the program's path.
func (p Programs) Build(ctx context.Context, progress io.Writer, pkg string, flags ...string) (string, error) {
	return p.buildIn(ctx, progress, ".", p.Built(filepath.Base(pkg)), slices.Concat(flags, []string{pkg})...)
}

func (p Programs) buildIn(ctx context.Context, progress io.Writer, dir, program string, args ...string) (string, error) {
	_, _ = fmt.Fprintf(progress, "Building %s (minutes the first time, then seconds)\n", filepath.Base(program))
	_, err := p.output(ctx, progress, "go", append([]string{"build", "-C", dir, "-o", program}, args...)...)
	return program, err
}

func (p Programs) output(ctx context.Context, progress io.Writer, name string, args ...string) (string, error) {
	command := exec.CommandContext(ctx, name, args...)
	command.Dir, command.Stderr = p.Root, progress
	out, err := command.Output()
	if err != nil {
		return "", fmt.Errorf("%s: %w", command, err)
	}
	return strings.TrimSpace(string(out)), nil
}

// Prometheus returns the path of prometheus or promtool, and fetches them if need be.
func (p Programs) Prometheus(ctx context.Context, progress io.Writer, program string) (string, error) {
	dir, err := p.output(ctx, progress, "bash", "hack/prometheus.sh")
	return filepath.Join(dir, program), err
}
