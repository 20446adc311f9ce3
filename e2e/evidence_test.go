package e2e

import (
	"fmt"
	"slices"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	admissionv1 "k8s.io/api/admissionregistration/v1"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-scaledown/capi-scaledown/api"
	"github.com/capi-scaledown/capi-scaledown/e2e/sandbox"
)

const diskLabel = "example.com/disks"

func (w *world) labelNode(m *clusterv1.Machine, key, value string) {
	w.Must(w.Workload.Patch(w.Ctx, w.node(m), sandbox.MergePatch(`{"metadata":{"labels":{%q:%q}}}`, key, value)))
}

// addCSIVolume adds a volume of that driver, whose handle is its name.
func (w *world) addCSIVolume(name, driver string, terms ...corev1.NodeSelectorTerm) {
	volume := &corev1.PersistentVolume{Name: w.Name + "-" + name, Spec: corev1.PersistentVolumeSpec{
		Capacity: corev1.ResourceList{corev1.ResourceStorage: resource.MustParse("1Gi")}, AccessModes: []corev1.PersistentVolumeAccessMode{corev1.ReadWriteOnce},
		ClaimRef:               &corev1.ObjectReference{Kind: "PersistentVolumeClaim", Namespace: w.Name, Name: name},
		PersistentVolumeSource: corev1.PersistentVolumeSource{CSI: &corev1.CSIPersistentVolumeSource{Driver: driver, VolumeHandle: w.Name + "-" + name}},
	}}
	if len(terms) > 0 {
		volume.Spec.NodeAffinity = &corev1.VolumeNodeAffinity{Required: &corev1.NodeSelector{NodeSelectorTerms: terms}}
	}
	w.Must(w.Workload.Create(w.Ctx, volume))
	w.Must(w.Workload.Create(w.Ctx, &corev1.PersistentVolumeClaim{Namespace: w.Name, Name: name, Spec: corev1.PersistentVolumeClaimSpec{
		AccessModes: volume.Spec.AccessModes, VolumeName: volume.Name, Resources: corev1.VolumeResourceRequirements{Requests: volume.Spec.Capacity},
	}}))
	w.Eventually(func() (corev1.PersistentVolumePhase, error) {
		err := w.Workload.Get(w.Ctx, client.ObjectKeyFromObject(volume), volume)
		return volume.Status.Phase, err
	}).Should(Equal(corev1.VolumeBound))
}

func TestEmptyStatusIsNoFact(t *testing.T) {
	w := parallel(t)
	pool := w.AddSet("a", 1, "Custom")
	plain := pool.Ready(1)[0]
	data := pool.Grow(true)
	w.addLocalData("data", data)
	w.AddPod("web", plain)
	w.Patch(w.Cluster, `{"spec":{"paused":true}}`)
	var obstacles []func()
	for _, m := range []*clusterv1.Machine{plain, data} {
		w.Eventually(w.condition(m, clusterv1.PausedCondition)).Should(HavePrefix("Paused"))
		obstacles = append(obstacles, w.obstruct(t, w.statusOf(m, "has(object.status.nodeRef)"))) // Core is slow to bring it back.
		w.Must(w.Management.Status().Patch(w.Ctx, m, sandbox.MergePatch(`{"status":{"nodeRef":null,"nodeInfo":null}}`)))
	}
	pool.Scale(1)

	w.Patch(w.Cluster, `{"spec":{"paused":false}}`)

	w.expectUntouched(plain, data)
	w.Eventually(w.setReport(pool)).Should(containing(api.ReasonEvidenceMissing, "does not name its Node"))
	for i, m := range []*clusterv1.Machine{plain, data} {
		obstacles[i]()
		w.Eventually(func() bool {
			_ = w.Management.Patch(w.Ctx, m, sandbox.MergePatch(`{"metadata":{"labels":{"tick":"%d"}}}`, time.Now().Unix())) // Ends core's backoff.
			return !w.fresh(m) || m.Status.NodeRef.IsDefined()
		}).WithPolling(time.Second).Should(BeTrue())
	}
	w.expectLeft(pool, data)
	w.Expect(w.evictions("web")).To(HaveLen(1))
}

func TestVolumeOutlastsItsNodeObjectAndARestart(t *testing.T) {
	w := serial(t)
	pool := w.AddSet("a", 3, "Custom")
	m := pool.Ready(3)
	data, empty, healthy := m[0], m[1], m[2]
	w.labelNode(data, diskLabel, w.Name+"-shelf")
	w.AddVolume("data", sandbox.OnHost(diskLabel, w.Name+"-shelf"))
	w.Eventually(w.nodeAnnotations(data)).Should(HaveKey(api.AutoscalerDisabledAnnotation))
	w.Eventually(w.annotations(empty)).Should(HaveKeyWithValue("scaledown.cluster.x-k8s.io/node", ContainSubstring(diskLabel)))
	w.stopManagers(t)
	for _, gone := range []*clusterv1.Machine{data, empty} {
		w.PowerOff(gone)
		w.Must(w.Workload.Delete(w.Ctx, w.node(gone)))
	}
	w.Must(w.StartManagers(w.Ctx))

	pool.Scale(2)
	w.expectLeft(pool, data, healthy)
	w.addHealthCheck(pool)

	w.Eventually(func() any { return w.Requests(w.Management, "delete", "machines") }).Should(ContainElement(
		HaveField("ResponseStatus.Message", containing("local-data", w.Name+"/data"))), "core should try to remediate")
	w.expectUntouched(data)
}

func TestSharedVolumeKeepsItsLastSafeCopy(t *testing.T) {
	w := parallel(t)
	var pools []*sandbox.Pool
	scale := []string{"scale", "--replicas=0"}
	for i := range 10 {
		pools = append(pools, w.AddSet(fmt.Sprint("s", i), 1, "Custom"))
		scale = append(scale, "machineset/"+pools[i].Object.GetName())
	}
	for pair := range slices.Chunk(pools, 2) {
		w.AddVolume(pair[0].Object.GetName(), sandbox.OnHost(corev1.LabelHostname, pair[0].Ready(1)[0].Name, pair[1].Ready(1)[0].Name))
	}
	// The last pair's second set does not shrink, but its Node is down.
	last := pools[8].Machines()[0]
	w.SetReady(pools[9].Machines()[0], corev1.ConditionFalse)

	w.mustKubectl(scale[:len(scale)-1]...)

	for pair := range slices.Chunk(pools[:8], 2) {
		left := func() []*clusterv1.Machine { return slices.Concat(pair[0].Machines(), pair[1].Machines()) }
		w.Eventually(left).Should(HaveLen(1))
		w.Expect(going(left())).To(BeEmpty())
	}
	w.expectUntouched(last)
	w.Expect(w.deleted()).To(HaveLen(4))
}

// Such a Node reads Ready for a while, although its disks are gone.
func TestNodeThatOutlivesItsMachineHasNoCopy(t *testing.T) {
	w := parallel(t)
	pool := w.AddSet("a", 1, "Custom")
	w.Patch(pool.Object, `{"spec":{"template":{"spec":{"deletion":{"nodeDeletionTimeoutSeconds":1}}}}}`)
	last, first := pool.Ready(1)[0], pool.Grow(true)
	w.AddVolume("data", sandbox.OnHost(corev1.LabelHostname, first.Name, last.Name))
	w.obstruct(t, obstacle{w.Workload, admissionv1.Delete, "nodes", "true", first.Name, func(c client.Client) error { return c.Delete(w.Ctx, w.node(first)) }})

	pool.Scale(0)

	w.expectLeft(pool, last)
	w.Expect(w.node(first).DeletionTimestamp).To(BeNil())
}

func TestNetworkVolumesHoldNothing(t *testing.T) {
	w := parallel(t)
	w.Annotate(w.Cluster, "scaledown.cluster.x-k8s.io/network-drivers", "other.example.com, SAN.example.com")
	pool := w.AddSet("a", 3, "Custom")
	m := pool.Ready(3)
	for i, driver := range []string{"csi-powerstore.dellemc.com", "san.example.com", "unknown.example.com"} {
		key := driver + "/192.0.2.7-iscsi"
		w.labelNode(m[i], key, "true")
		w.addCSIVolume(fmt.Sprint("volume-", i), driver, sandbox.OnHost(key, "true"))
	}

	pool.Scale(0)

	w.expectLeft(pool, m[2])
}

const longhornCRD = `{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {name: replicas.longhorn.io}, spec: {
  group: longhorn.io, names: {kind: Replica, plural: replicas}, scope: Namespaced,
  versions: [{name: v1beta2, served: true, storage: true, schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}}]}}`

func TestLastHealthyLonghornReplicaStays(t *testing.T) {
	w := parallel(t)
	pool := w.AddSet("a", 2, "Custom")
	m := pool.Ready(2)
	apply := func(manifest string) {
		w.Eventually(func() error {
			return errorOf(w.Workload.Kubectl(w.Ctx, "---\n"+manifest, "-n", w.Name, "apply", "-f", "-"))
		}).Should(Succeed())
	}
	replica := func(name, node, failedAt string) {
		apply(fmt.Sprintf(`{apiVersion: longhorn.io/v1beta2, kind: Replica, metadata: {name: %s},
			spec: {volumeName: %s-data, nodeID: %s, healthyAt: "2026-01-01T00:00:00Z", failedAt: %q}}`, name, w.Name, node, failedAt))
	}
	apply(longhornCRD)
	replica("healthy", m[0].Name, "")
	replica("failed", m[1].Name, "2026-01-02T00:00:00Z")
	w.addCSIVolume("data", "driver.longhorn.io")

	pool.Scale(0)

	w.expectLeft(pool, m[0])
	w.Eventually(w.setReport(pool)).Should(containing("local-data", w.Name+"/data"))
	replica("rebuilt", w.master.Name, "")
	w.expectGone(m[0])
}

func TestSlowClockAndPressure(t *testing.T) {
	w := parallel(t)
	pool := w.AddSet("a", 1, "Custom")
	sick := pool.Ready(1)[0]
	slow, newest := pool.Grow(true), pool.Grow(true)
	w.Must(w.Workload.Status().Patch(w.Ctx, w.node(sick), client.RawPatch(types.StrategicMergePatchType,
		[]byte(`{"status":{"conditions":[{"type":"DiskPressure","status":"True"}]}}`))))
	// The test is this Node's kubelet from here on.
	w.PowerOff(slow)
	shrink := func(replicas int) {
		w.Must(w.Workload.Patch(w.Ctx, &coordinationv1.Lease{Namespace: corev1.NamespaceNodeLease, Name: slow.Name},
			sandbox.MergePatch(`{"spec":{"renewTime":%q}}`, time.Now().Add(-time.Minute).UTC().Format(metav1.RFC3339Micro))))
		pool.Scale(replicas)
	}

	shrink(2)
	w.Expect(names(pool.Ready(2))).To(ConsistOf(slow.Name, newest.Name))
	shrink(1)
	w.Expect(names(pool.Ready(1))).To(ConsistOf(slow.Name))

	w.Eventually(w.events(pool.Object, "MachineChosen")).Should(ContainElement(containing(sick.Name, "rule Failed", "DiskPressure")))
}
