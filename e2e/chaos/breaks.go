package chaos

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"slices"

	"github.com/capi-scaledown/capi-scaledown/e2e/sandbox"
)

// breaks are edits that each take one safety mechanism out of the manager. They apply to one build, through Go's
// overlay, so the product has no switch for them.
var breaks = map[string][]edit{
	"gate": {
		{"webhooks/gate.go", "d.by == core && !d.remediation &&", "false &&"},
		{"webhooks/admissionpolicies.go", "i < len(objects) && err == nil", "i < 0"},
	},
	"uid":          {{"controllers/choosing/act.go", "UID: &m.UID, ", ""}},
	"reservation":  {{"webhooks/controlplane.go", "|| !reserve {", "|| !reserve || true {"}},
	"max-deleting": {{"deletepolicy/pace.go", "&& room <= 0", "&& false"}},
	"marks":        {{"webhooks/admissionpolicies.yaml", "{{quote .AutoscalerMark}}", "'never'"}, {"webhooks/marks.go", "if set == nil ||", "if true ||"}},
	"last-copy":    {{"machine/localdata.go", "v.onlyOn(f.NodeName(), leaving)", "false"}},
	"empty-status": {{"machine/facts.go", "return !f.Machine.Status.NodeRef.IsDefined() &&", "return false &&"}},
	"replace":      {{"drain/move.go", "case a.wanted-len(a.attached) >= staying || others < a.floor(guarded):", "case others < -1:"}},
	"preserve":     {{"machine/protect/preserve.go", "if !set ||", "if true || !set ||"}},
	"daemon-set":   {{"drain/snapshot.go", "findDaemonSet(ctx, key)", `findDaemonSet(ctx, client.ObjectKey{Namespace: key.Namespace, Name: "gone"})`}},
	"budget": {
		{"drain/evict.go", "if claimed || len(budgets) == 0 ||", "if true ||"},
		{"drain/evict.go", ".Post()", ".Delete()"},
		{"drain/evict.go", `SubResource("eviction")`, "SubResource()"},
		{"drain/evict.go", "Body(eviction)", "Body(eviction.DeleteOptions)"},
	},
	"pause":       {{"machine/deletion.go", "return annotations.IsPaused(", "return false && annotations.IsPaused("}},
	"not-covered": {{"webhooks/gate.go", "(d.covered || d.leaving):", "(d.covered || d.leaving || true):"}},
	"release":     {{"controllers/departure/steps.go", "delete(annotations, api.DrainHook)", ""}},
	"delete-last": {{"controllers/choosing/moves.go", "Goes && (place.Unwanted() ||", "Goes && (true ||"}},
	"uncordon":    {{"machine/nodemarks.go", "!= cordonedByUs", `!= ""`}},
	"put-back":    {{"drain/node.go", "if len(detached) == 0 {", "if len(detached) >= 0 {"}},
	// This one is in the manifest.
	providersBreak: nil,
}

const providersBreak = "providers"

type edit struct{ file, find, replace string }

// Breaks lists the values of Options.Break.
func Breaks() []string { return slices.Sorted(maps.Keys(breaks)) }

func breakFlags(ctx context.Context, names []string, dir string) ([]string, error) {
	var edits []edit
	for _, name := range names {
		if _, known := breaks[name]; !known {
			return nil, fmt.Errorf("there is no break %q, only %v", name, Breaks())
		}
		edits = append(edits, breaks[name]...)
	}
	programs, err := sandbox.FindPrograms(ctx, io.Discard)
	if err != nil {
		return nil, err
	}
	replaced, overlay := map[string]string{}, filepath.Join(dir, "overlay.json")
	for i, e := range edits {
		original, broken := filepath.Join(programs.Root, e.file), filepath.Join(dir, fmt.Sprint(i, filepath.Ext(e.file)))
		source, err := os.ReadFile(cmp.Or(replaced[original], original))
		if err != nil || !bytes.Contains(source, []byte(e.find)) {
			return nil, cmp.Or(err, fmt.Errorf("%s no longer has %q", e.file, e.find))
		}
		if err := os.WriteFile(broken, bytes.ReplaceAll(source, []byte(e.find), []byte(e.replace)), 0o600); err != nil {
			return nil, err
		}
		replaced[original] = broken
	}
	mapping, err := json.Marshal(map[string]any{"Replace": replaced})
	return []string{"-overlay", overlay}, errors.Join(err, os.WriteFile(overlay, mapping, 0o600))
}

// breakManifests sends the providers' deletes to the webhook like anyone's, if that is asked for.
func breakManifests(ctx context.Context, box *sandbox.Sandbox, names []string) error {
	if !slices.Contains(names, providersBreak) {
		return nil
	}
	_, err := box.Management.Kubectl(ctx, "", "patch", "validatingwebhookconfiguration", "capi-scaledown-guards", "--patch",
		`{"webhooks":[{"name":"control-plane.scaledown.cluster.x-k8s.io","matchConditions":[{"name":"not-a-known-provider","expression":"true"}]}]}`)
	return err
}
