package cli

import (
	"fmt"
	"os"
	"runtime"
	"strings"
	"testing"
	"testing/iotest"

	. "github.com/onsi/gomega"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	"github.com/capi-scaledown/capi-scaledown/internal/observe"
)

const nodeYAML = "apiVersion: v1\nkind: Node\nmetadata:\n  name: %s\n"

// listOf is kubectl's YAML for Nodes of these names.
func listOf(names ...string) string {
	var out strings.Builder
	for _, name := range names {
		fmt.Fprintf(&out, "- apiVersion: v1\n  kind: Node\n  metadata:\n    annotations:\n      note: |\n        - a\n        apiVersion: v1\n    name: %s\n", name)
	}
	return "apiVersion: v1\nitems:\n" + out.String() + "kind: List\nmetadata:\n  resourceVersion: \"\"\n"
}

func asJSON(t *testing.T, document string) string {
	t.Helper()
	converted, err := yaml.YAMLToJSON([]byte(document))
	NewWithT(t).Expect(err).NotTo(HaveOccurred())
	return string(converted) + "\n"
}

func nodeNames(t *testing.T, file string) ([]string, error) {
	t.Helper()
	f, err := readFiles(iotest.HalfReader(strings.NewReader(file)), "-")
	if err != nil {
		return nil, err
	}
	nodes, err := observe.List[corev1.Node](t.Context(), f, &corev1.NodeList{})
	names := make([]string, len(nodes))
	for i, node := range nodes {
		names[i] = node.Name
	}
	return names, err
}

func TestAppendedOutputsAreAllRead(t *testing.T) {
	forms := map[string]func(name string) string{
		"List":        func(name string) string { return listOf(name) },
		"object":      func(name string) string { return fmt.Sprintf(nodeYAML, name) },
		"JSON List":   func(name string) string { return asJSON(t, listOf(name)) },
		"JSON object": func(name string) string { return asJSON(t, fmt.Sprintf(nodeYAML, name)) },
		"CRLF":        func(name string) string { return strings.ReplaceAll(listOf(name), "\n", "\r\n") },
		"CR":          func(name string) string { return strings.ReplaceAll(listOf(name), "\n", "\r") },
		"marked":      func(name string) string { return "\ufeff" + listOf(name) },
		"commented":   func(name string) string { return "\n# saved today\n" + listOf(name) + "\n" },
		"with dashes": func(name string) string { return "--- # next\n" + listOf(name) + "...\n" },
		"NodeList": func(name string) string {
			return "apiVersion: v1\nitems:\n- metadata: {name: " + name + "}\nkind: NodeList\n"
		},
		"List in a List": func(name string) string {
			return `{ "apiVersion": "v1", "kind": "List", "items": [` + asJSON(t, listOf(name)) + "]}\n"
		},
	}
	for first, a := range forms {
		for second, b := range forms {
			NewWithT(t).Expect(nodeNames(t, a("a")+listOf()+b("b")+a("c"))).To(ConsistOf("a", "b", "c"), "%s, then %s", first, second)
		}
	}
}

func TestNothingIsDroppedInSilence(t *testing.T) {
	item := `{"apiVersion": "v1", "kind": "Node", "metadata": {"name": "a"}`
	for _, tc := range []struct{ file, want string }{
		{listOf("a") + strings.TrimPrefix(listOf("b"), "apiVersion: v1\n"), `key "items" already set`},
		{listOf("a") + "kind: Node\napiVersion: v1\nmetadata: {name: b}\n", `line 14: key "kind" already set`},
		{strings.Replace(listOf("a", "b"), "a\n- apiVersion", "a\n  apiVersion", 1), `line 11: key "apiVersion" already set`},
		{`{"apiVersion": "v1", "kind": "List", "items": [` + item + `}], "items": []}`, `duplicate field "items"`},
		{`{"apiVersion": "v1", "kind": "List", "items": [` + item + `, "spec": {"taints": [], "taints": []}}]}`, `Node a: duplicate field "spec.taints"`},
		{item + `, "metadata": {"name": "b"}}`, `duplicate field "metadata"`},
		{item, "cut short"},
		{strings.Split(listOf("a", "b"), "kind: List")[0], "cut short"},
		{strings.Split(listOf("a", "b"), "kind: List")[0] + listOf("c"), "cut short"},
		{strings.Replace(listOf("a"), "- apiVersion: v1\n  kind: Node\n ", "-", 1), "lacks kind"},
		{"{apiVersion: v1, kind: Node, metadata: {name: a}}\n{apiVersion: v1, kind: Node, metadata: {name: b}}\n", "put --- between"},
		{"  apiVersion: v1\n  kind: Node\n  metadata: {name: a}\n" + listOf("b"), "put --- between"},
		{"apiVersion: v1\nkind: List\nitems: [" + strings.Repeat(item+"},\n ", 300_000) + "]", "limit of 16 MiB"},
		{item + `, "spec": {"providerID": "` + strings.Repeat("x", 16<<20) + `"}}`, "limit of 16 MiB"},
		{`{"items": [` + strings.Repeat("{},", 150_000) + "{}]}", "limit of 150000 objects in one List"},
	} {
		_, err := nodeNames(t, tc.file)
		NewWithT(t).Expect(err).To(MatchError(ContainSubstring(tc.want)))
	}
}

func TestJSONSaysSoWhereverItIsCutShort(t *testing.T) {
	whole := strings.TrimSpace(asJSON(t, listOf("a", "b")))
	for end := len(`{"`); end < len(whole); end++ {
		_, err := nodeNames(t, whole[:end])
		NewWithT(t).Expect(err).To(MatchError(ContainSubstring("cut short")), whole[:end])
	}
}

func manyNames(n int) []string {
	names := make([]string, n)
	for i := range names {
		names[i] = fmt.Sprint("n", i)
	}
	return names
}

func TestALongListIsReadInBatches(t *testing.T) {
	g := NewWithT(t)
	names := manyNames(20_000)
	long := listOf(names...)
	indented := strings.NewReplacer("\n-", "\n  -", "\n  ", "\n    ").Replace(long)

	g.Expect(nodeNames(t, long+listOf("last"))).To(Equal(append(names, "last")))
	g.Expect(nodeNames(t, indented)).To(Equal(names))
	for _, i := range []int{10_000, 19_999} {
		_, err := nodeNames(t, strings.Replace(long, fmt.Sprintf("name: n%d\n", i), "name: a: b\n", 1))
		g.Expect(err).To(MatchError(ContainSubstring("line %d:", 2+8*(i+1))))
	}
}

// watched notes the most memory that is in use while it is read from.
type watched struct {
	*strings.Reader
	reads int
	most  uint64
}

func heapInUse() uint64 {
	var stats runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return stats.HeapAlloc
}

func (w *watched) Read(into []byte) (int, error) {
	if w.reads++; w.reads%100 == 0 {
		w.most = max(w.most, heapInUse())
	}
	return w.Reader.Read(into)
}

func TestAFileIsNotHeldInMemory(t *testing.T) {
	g := NewWithT(t)
	same := strings.Split(strings.Repeat("a ", 60_000)+"a", " ")
	for _, file := range []string{listOf(same...), asJSON(t, listOf(same...))} {
		in, before := &watched{Reader: strings.NewReader(file)}, heapInUse()
		g.Expect(readFiles(in, "-")).To(HaveLen(1))
		g.Expect(in.most).To(And(BeNumerically(">", 0), BeNumerically("<", before+uint64(len(file))/2)))
	}
}

func TestTooManyObjectsAreRefused(t *testing.T) {
	var file strings.Builder
	for _, name := range manyNames(150_001) {
		fmt.Fprintf(&file, `{"apiVersion":"v1","kind":"Namespace","metadata":{"name":%q}}`, name)
	}
	_, err := readFiles(strings.NewReader(file.String()), "-")
	NewWithT(t).Expect(err).To(MatchError(ContainSubstring("limit of 150000 objects of kind Namespace")))
}

func TestFilesServeAnyKind(t *testing.T) {
	g := NewWithT(t)
	file, err := os.Open("testdata/other_kinds.yaml")
	g.Expect(err).NotTo(HaveOccurred())
	f, err := readFiles(file, "-")
	g.Expect(file.Close(), err).To(Succeed())
	replicas := &unstructured.UnstructuredList{Object: map[string]any{"apiVersion": "longhorn.io/v1beta2", "kind": "ReplicaList"}}
	replica := &unstructured.Unstructured{Object: map[string]any{"apiVersion": "longhorn.io/v1beta2", "kind": "Replica"}}
	lease := &coordinationv1.Lease{}

	g.Expect(observe.List[unstructured.Unstructured](t.Context(), f, replicas)).To(HaveLen(2))
	g.Expect(f.List(t.Context(), replicas, client.MatchingLabels{"longhornnode": "b"})).To(Succeed())
	g.Expect(replicas.Items).To(ConsistOf(HaveField("Object", HaveKeyWithValue("spec", HaveKeyWithValue("nodeID", "b")))))
	g.Expect(f.List(t.Context(), replicas, client.Limit(1))).To(Succeed())
	g.Expect(f.List(t.Context(), replicas, client.Limit(1), client.Continue(replicas.GetContinue()))).To(Succeed())
	g.Expect([]string{replicas.Items[0].GetName(), replicas.GetContinue()}).To(Equal([]string{"r2", ""}))
	g.Expect(f.Get(t.Context(), client.ObjectKey{Name: "r1"}, replica)).To(MatchError(apierrors.IsNotFound, "not found"))
	g.Expect(f.Get(t.Context(), client.ObjectKey{Namespace: "longhorn-system", Name: "r1"}, replica)).To(Succeed())
	g.Expect(replica.GetLabels()).To(HaveKeyWithValue("longhornnode", "a"))
	g.Expect(f.Get(t.Context(), client.ObjectKey{Namespace: "kube-node-lease", Name: "a"}, lease)).To(Succeed())
	g.Expect(lease.ManagedFields).To(ConsistOf(HaveField("Time.Time.Year()", 2026)))

	replicas.SetAPIVersion("longhorn.io/v1")
	g.Expect(f.List(t.Context(), replicas)).To(MatchError(ContainSubstring("save it as v1")))
}
