package sandbox

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"path"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/drone/envsubst/v2"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	utilversion "k8s.io/apimachinery/pkg/util/version"
	utilyaml "sigs.k8s.io/cluster-api/util/yaml"
)

const (
	clusterAPIModule = "sigs.k8s.io/cluster-api"
	// stockModule is the folder of the go.mod that names the release of Cluster API to run, and its libraries.
	stockModule = "e2e/stock"
)

// Release is the source of one release of a module.
type Release struct {
	Version, Dir string
	// older is true for a Cluster API from before v1.14. It is built with its own go.mod, and has core at its root.
	older bool
}

func (r Release) coreFolder() string {
	if r.older {
		return "."
	}
	return "core"
}

// findRelease fetches the release of that version, or the one in stockModule.
func (p Programs) findRelease(ctx context.Context, progress io.Writer, version string) (Release, error) {
	module := clusterAPIModule
	if version = strings.TrimSpace(version); version != "" {
		module += "@v" + strings.TrimPrefix(version, "v")
	}
	release, err := p.download(ctx, progress, module)
	if err != nil {
		return release, fmt.Errorf("fetching %s; go list -m -versions %s lists the releases: %w", module, clusterAPIModule, err)
	}
	release.older = version != ""
	// From v1.14 on, the module's go.mod points at a folder that its archive lacks.
	if release.older && !version114.GreaterThan(utilversion.MustParseGeneric(release.Version)) {
		return release, fmt.Errorf("SANDBOX_CLUSTER_API is for releases before v1.14; to try %s, require it in %s/go.mod", release.Version, stockModule)
	}
	return release, nil
}

var version114 = utilversion.MajorMinor(1, 14)

func (p Programs) download(ctx context.Context, progress io.Writer, module string) (release Release, err error) {
	found, err := p.output(ctx, progress, "go", "mod", "download", "-C", stockModule, "-json", module)
	if err == nil {
		err = json.Unmarshal([]byte(found), &release)
	}
	return release, err
}

// BuildStock builds the program in a folder of Cluster API's source, and returns its path.
func (p Programs) BuildStock(ctx context.Context, progress io.Writer, name, folder string) (string, error) {
	if !p.ClusterAPI.older {
		return p.buildIn(ctx, progress, stockModule, p.Built(name), path.Join(clusterAPIModule, folder))
	}
	return p.buildForeign(ctx, progress, name, p.ClusterAPI, folder)
}

// buildForeign builds a folder of another module with that module's go.mod.
func (p Programs) buildForeign(ctx context.Context, progress io.Writer, name string, source Release, folder string) (string, error) {
	return p.buildIn(ctx, progress, filepath.Join(source.Dir, folder), p.Built(name+"-"+source.Version), "-buildvcs=false")
}

// imageTag matches the tag of the development image that the source's manifests name.
var imageTag = regexp.MustCompile(`(?m)(image: \S+):[\w.-]+$`)

// providerObjects renders the manifests in a folder of Cluster API's source as they are released: with the
// defaults of their variables, and the version as their image's tag.
func (s *Sandbox) providerObjects(ctx context.Context, folder string) ([]unstructured.Unstructured, error) {
	manifests, err := s.Management.Kubectl(ctx, "", "kustomize", filepath.Join(s.ClusterAPI.Dir, folder, "config", "default"))
	if err != nil {
		return nil, err
	}
	if manifests, err = envsubst.Eval(imageTag.ReplaceAllString(manifests, "${1}:"+s.ClusterAPI.Version), func(string) string { return "" }); err != nil {
		return nil, err
	}
	return utilyaml.ToUnstructured([]byte(manifests))
}

// InstallKubeadm builds and starts Cluster API's kubeadm control plane, unmodified. Of its bootstrap provider it
// installs only the CRDs, since the simulated VMs run no cloud-init.
func (s *Sandbox) InstallKubeadm(ctx context.Context) (*Process, error) {
	const folder = "controlplane/kubeadm"
	program, err := s.BuildStock(ctx, s.options.Progress, "kubeadm", folder)
	if err != nil {
		return nil, err
	}
	bootstrap, err := s.providerObjects(ctx, "bootstrap/kubeadm")
	if err != nil {
		return nil, err
	}
	objects, err := s.providerObjects(ctx, folder)
	if err := errors.Join(err, s.Management.InstallCRDs(ctx, bootstrap)); err != nil {
		return nil, err
	}
	address := FreeAddress()
	deployment, err := s.install(ctx, objects, address)
	if err != nil {
		return nil, err
	}
	controller, err := s.newManager(ctx, "kubeadm", program, deployment, s.Management.Config.Host, address, []string{"--leader-elect=false"})
	if err != nil {
		return nil, err
	}
	if _, err := s.Management.Kubectl(ctx, "", "wait", "--for=jsonpath={.rules[0]}", "clusterrole/capi-kubeadm-control-plane-aggregated-manager-role"); err != nil {
		return nil, err
	}
	return controller, controller.Start(ctx)
}
