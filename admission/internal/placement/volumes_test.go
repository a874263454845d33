package placement

import (
	"fmt"
	"testing"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/gpugate/gpugate/internal/fixture"
)

const (
	mountData = "volumes: [{name: v, persistentVolumeClaim: {claimName: data}}]"
	onlyZone2 = "allowedTopologies: [{matchLabelExpressions: [{key: zone, values: ['2']}]}]"
	local     = "provisioner: kubernetes.io/no-provisioner"
)

// storageClass returns the class "disk", which waits for its first consumer, with this YAML over it.
func storageClass(fields string) *storagev1.StorageClass {
	return edit(edit(&storagev1.StorageClass{}, "{metadata: {name: disk}, provisioner: csi, volumeBindingMode: WaitForFirstConsumer}"), "{%s}", fields)
}

func claimSpecOf(mode string) string {
	return fmt.Sprintf("{storageClassName: disk, accessModes: [%s], resources: {requests: {storage: 10Gi}}}", mode)
}

func volumeClaim(mode string) *corev1.PersistentVolumeClaim {
	return edit(&corev1.PersistentVolumeClaim{}, "{metadata: {name: data}, spec: %s}", claimSpecOf(mode))
}

func ephemeral(name string) string {
	return fmt.Sprintf("{name: %s, ephemeral: {volumeClaimTemplate: {spec: %s}}}", name, claimSpecOf("ReadWriteOnce"))
}

func volumeAt(name, size, label, value string) *corev1.PersistentVolume {
	return edit(&corev1.PersistentVolume{}, `{metadata: {name: %s}, status: {phase: Available}, spec: {storageClassName: disk, accessModes: [ReadWriteOnce, ReadWriteOncePod],
		capacity: {storage: %s}, nodeAffinity: {required: {nodeSelectorTerms: [{matchExpressions: [{key: %s, operator: In, values: [%q]}]}]}}}}`, name, size, label, value)
}

func localVolume(name, node string) *corev1.PersistentVolume {
	return volumeAt(name, "10Gi", corev1.LabelHostname, node)
}

func TestVolumes(t *testing.T) {
	nodes := objects(gpuNode("a", 1, "zone=1"), gpuNode("b", 2, "zone=2"), gpuNode("c", 4, "zone=2"))
	in := func(items ...any) []runtime.Object { return objects(nodes, items) }
	once, many := volumeClaim("ReadWriteOnce"), volumeClaim("ReadWriteMany")
	claim := func(yaml string) *corev1.PersistentVolumeClaim { return edit(volumeClaim("ReadWriteOnce"), "%s", yaml) }
	exclusive := objects(edit(volumeClaim("ReadWriteOncePod"), "spec: {volumeName: v}"), volumeAt("v", "10Gi", "zone", "2"))
	mounts, scratch := podOf(mountData, fixture.GPUs(1)), podOf("volumes: ["+ephemeral("scratch")+"]", fixture.GPUs(1))
	const immediate, isDefault = "volumeBindingMode: Immediate", ", metadata: {annotations: {storageclass.kubernetes.io/is-default-class: 'true'}}"
	classless := podOf("volumes: [{name: v, ephemeral: {volumeClaimTemplate: {spec: {accessModes: [ReadWriteOnce]}}}}]")
	cases := []placeCase{
		{name: "a class that allows one zone", cluster: in(storageClass(onlyZone2), once), pod: mounts, on: "b"},
		{name: "a class that allows any node", cluster: in(storageClass(""), once), pod: mounts, on: "a"},
		{name: "a new ReadWriteOnce volume keeps the gang on one node", cluster: in(storageClass(""), once), pod: mounts, count: 3, on: "c c c"},
		{name: "a new ReadWriteMany volume does not", cluster: in(storageClass(onlyZone2), many), pod: mounts, count: 3, on: "b b c"},
		{name: "a volume is being made for a node", cluster: in(storageClass(""), claim("metadata: {annotations: {volume.kubernetes.io/selected-node: c}}")), pod: mounts, on: "c"},
		{name: "immediate binding has yet to happen", cluster: in(storageClass(immediate), once), pod: mounts, invalid: `PersistentVolumeClaim "data" is not bound yet`},
		{name: "no class", cluster: in(claim("spec: {storageClassName: ''}")), pod: mounts, invalid: "is not bound yet"},
		{name: "a missing class", cluster: in(once), pod: mounts, invalid: `needs StorageClass "disk", which does not exist`},
		{name: "a lost volume", cluster: in(claim("{spec: {volumeName: v}, status: {phase: Lost}}"), localVolume("v", "a")), pod: mounts, invalid: "has lost its volume"},
		{name: "an absurd size", cluster: in(storageClass(""), claim("spec: {resources: {requests: {storage: '1e999999999'}}}")), pod: mounts, invalid: "out of range"},
		{name: "a local volume", cluster: in(storageClass(local), once, localVolume("v", "b")), pod: mounts, count: 2, on: "b b"},
		{name: "the gang shares one local volume", cluster: in(storageClass(local), once, localVolume("v", "a"), localVolume("w", "b")), pod: mounts, count: 3, noFit: "2 of 3"},
		{name: "no local volume matches", pod: mounts, noFit: `3 have no available volume for claim "data"`, cluster: in(storageClass(local), once,
			volumeAt("small", "1Gi", "zone", "1"), edit(localVolume("other", "a"), "spec: {storageClassName: other}"), edit(localVolume("block", "a"), "spec: {volumeMode: Block}"),
			edit(localVolume("shared", "a"), "spec: {accessModes: [ReadOnlyMany]}"), edit(localVolume("bound", "a"), "spec: {claimRef: {name: another}}"))},
		{name: "the claim's selector", pod: mounts, on: "b", cluster: in(storageClass(local), claim("spec: {selector: {matchLabels: {fast: 'yes'}}}"),
			localVolume("v", "a"), edit(localVolume("w", "b"), "metadata: {labels: {fast: 'yes'}}"))},
		{name: "a volume that is reserved for the claim", pod: mounts, on: "c",
			cluster: in(storageClass(local), edit(once.DeepCopy(), "metadata: {namespace: default}"), localVolume("v", "a"), edit(localVolume("w", "c"), "spec: {claimRef: {namespace: default, name: data}}"))},
		{name: "an available volume outside the allowed zone", cluster: in(storageClass(onlyZone2), once, localVolume("v", "a")), pod: mounts, on: "a"},
		{name: "ephemeral volumes are made for each pod", cluster: in(storageClass(onlyZone2)), pod: scratch, count: 3, on: "b b c"},
		{name: "ephemeral volumes with immediate binding", cluster: in(storageClass(onlyZone2 + ", " + immediate)), pod: scratch, on: "b"},
		{name: "ephemeral volumes take a local one each", pod: scratch, count: 3, on: "b c c",
			cluster: in(storageClass(local), localVolume("u", "b"), localVolume("v", "c"), localVolume("w", "c"))},
		{name: "two in one pod", pod: podOf("volumes: [" + ephemeral("x") + ", " + ephemeral("z") + "]"), on: "c",
			cluster: in(storageClass(local), localVolume("u", "b"), localVolume("v", "c"), localVolume("w", "c"))},
		{name: "the default class", cluster: in(storageClass(onlyZone2 + isDefault)), pod: classless, on: "b"},
		{name: "no default class", cluster: in(storageClass("")), pod: classless, noFit: "no available volume"},
		{name: "a real pod's ephemeral claim is bound", pod: edit(scratch.DeepCopy(), "metadata: {uid: u}"), on: "c", cluster: in(storageClass(""), localVolume("v", "c"),
			claim("{metadata: {name: pod-scratch, ownerReferences: [{uid: u, controller: true}]}, spec: {volumeName: v}}"))},
		{name: "ReadWriteOncePod takes one pod", cluster: in(exclusive), pod: mounts, count: 2, noFit: "1 of 2"},
		{name: "ReadWriteOncePod is in use", cluster: in(exclusive, bound("x", "b", podOf(mountData))), pod: mounts, noFit: `would share the ReadWriteOncePod claim "data"`},
	}
	runPlaceCases(t, cases)
	t.Run("stripped", func(t *testing.T) {
		for i := range cases {
			for j, object := range cases[i].cluster {
				cases[i].cluster[j] = received(t, object)
			}
		}
		runPlaceCases(t, cases)
	})
}

func TestPlannedPodsHoldTheirVolumes(t *testing.T) {
	scratch := podOf("volumes: [" + ephemeral("scratch") + "]")
	c := newTestCluster(gpuNode("a", 0, "zone=1"), gpuNode("b", 0, "zone=1"), storageClass(local), volumeAt("v", "10Gi", "zone", "1"))
	wantFits(t, c.View(), scratch, "a")
	c.Reserve("job", assignmentsOn(NewPod(scratch), "b"))
	wantFits(t, c.View(), scratch, "")
	wantFits(t, c.View().Without(only("job")), scratch, "a")
	c.Set(localVolume("w", "b"))
	wantFits(t, c.View(), scratch, "b")
}

func TestAVictimFreesItsReadWriteOncePodClaim(t *testing.T) {
	user := edit(bound("x", "a", podOf(mountData)), "metadata: {labels: {owner: victim}}")
	c := newTestCluster(gpuNode("a", 0), edit(volumeClaim("ReadWriteOncePod"), "spec: {volumeName: v}"), localVolume("v", "a"), user)
	wantFits(t, c.View(), podOf(mountData), "")
	wantFits(t, c.View().Without(only("victim")), podOf(mountData), "a")
	c.Delete(user)
	wantFits(t, c.View(), podOf(mountData), "a")
}

func TestNewNodesAreAskedForWhereTheClassAllows(t *testing.T) {
	c := newTestCluster(storageClass(onlyZone2), volumeClaim("ReadWriteOnce"))
	needs, err := c.Needs(NewPod(podOf(mountData)))
	if err != nil || len(needs.NodeSelectors) != 1 || needs.NodeSelectors[0].NodeSelectorTerms[0].MatchExpressions[0].Values[0] != "2" {
		t.Errorf("got %+v, %v; want a selector for zone 2", needs, err)
	}
}
