package e2e

import (
	"fmt"
	"slices"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

const (
	testProvisioner = "example.com/disk"
	noProvisioner   = "kubernetes.io/no-provisioner"
	onlyZone0       = "allowedTopologies: [{matchLabelExpressions: [{key: CASE/zone, values: [z0]}]}]"
)

// addJobVolume may give the job's pods a volume. Its class, claim and volumes are named after the job.
func (c *placementCase) addJobVolume(job *batchv1.Job) {
	name, spec := c.name+"-"+job.Name, &job.Spec.Template.Spec
	claimSpec := func(mode, more string) string {
		return fmt.Sprintf("{storageClassName: %s, accessModes: [%s], resources: {requests: {storage: 1Gi}}, %s}", name, mode, more)
	}
	addClass := func(provisioner, mode, more string) {
		c.add("{apiVersion: storage.k8s.io/v1, kind: StorageClass, metadata: {name: %s}, provisioner: %s, volumeBindingMode: %s, %s}", name, provisioner, mode, more)
	}
	addVolume := func(volume, mode, nodes string) {
		c.add(`{apiVersion: v1, kind: PersistentVolume, metadata: {name: %s},
			spec: {storageClassName: %s, accessModes: [%s], capacity: {storage: 1Gi}, local: {path: /data}, nodeAffinity: {required: %s}}}`, volume, name, mode, nodes)
	}
	addLocalVolumes := func() {
		addClass(noProvisioner, "WaitForFirstConsumer", "")
		for _, node := range c.nodes {
			for i := range c.oneOf(0, 1, 2, 3) {
				addVolume(fmt.Sprintf("%s-%s-%d", node, job.Name, i), "ReadWriteOnce",
					fmt.Sprintf("{nodeSelectorTerms: [{matchExpressions: [{key: %s, operator: In, values: [%s]}]}]}", corev1.LabelHostname, node))
			}
		}
	}
	mountNamed := func(claim string) {
		c.add("{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: %s, namespace: CASE}, spec: %s}", job.Name, claim)
		c.decode(spec, "volumes: [{name: data, persistentVolumeClaim: {claimName: %s}}]", job.Name)
	}
	mountEphemeral := func() {
		c.decode(spec, "volumes: [{name: data, ephemeral: {volumeClaimTemplate: {spec: %s}}}]", claimSpec("ReadWriteOnce", ""))
	}
	switch kind := c.pick(10, "bound volume", "ReadWriteOncePod", "unbound immediate claim", "new ReadWriteOnce volume", "new ReadWriteMany volume",
		"local volume", "ephemeral volumes", "ephemeral local volumes"); kind {
	case "bound volume", "ReadWriteOncePod":
		mode := map[string]string{"bound volume": "ReadWriteMany", "ReadWriteOncePod": "ReadWriteOncePod"}[kind]
		addVolume(name, mode, inZone0)
		mountNamed(claimSpec(mode, "volumeName: "+name))
	case "unbound immediate claim":
		addClass(testProvisioner, "Immediate", "")
		mountNamed(claimSpec("ReadWriteMany", ""))
	case "new ReadWriteOnce volume":
		addClass(testProvisioner, "WaitForFirstConsumer", onlyZone0)
		mountNamed(claimSpec("ReadWriteOnce", ""))
	case "new ReadWriteMany volume":
		addClass(testProvisioner, "WaitForFirstConsumer", onlyZone0)
		mountNamed(claimSpec("ReadWriteMany", ""))
	case "local volume":
		addLocalVolumes()
		mountNamed(claimSpec("ReadWriteOnce", ""))
	case "ephemeral volumes":
		addClass(testProvisioner, "WaitForFirstConsumer", onlyZone0)
		mountEphemeral()
	case "ephemeral local volumes":
		addLocalVolumes()
		mountEphemeral()
	}
}

// volumesSettled returns an error until Kubernetes has seen every volume, and bound every claim that names one.
func (d *placementDuel) volumesSettled() error {
	var (
		volumes corev1.PersistentVolumeList
		claims  corev1.PersistentVolumeClaimList
	)
	d.List(&volumes)
	d.List(&claims)
	for _, volume := range volumes.Items {
		if volume.Status.Phase == corev1.VolumePending {
			return fmt.Errorf("volume %s is pending", volume.Name)
		}
	}
	for _, claim := range claims.Items {
		if claim.Spec.VolumeName != "" && claim.Status.Phase != corev1.ClaimBound {
			return fmt.Errorf("claim %s/%s is not bound", claim.Namespace, claim.Name)
		}
	}
	return nil
}

// provisionVolumes stands in for a driver that makes a volume, in the zone that its classes allow, once the scheduler has chosen a node.
func (d *placementDuel) provisionVolumes() {
	var claims corev1.PersistentVolumeClaimList
	d.List(&claims)
	for _, claim := range claims.Items {
		if claim.Spec.VolumeName != "" || claim.Annotations["volume.kubernetes.io/selected-node"] == "" {
			continue
		}
		volume := &corev1.PersistentVolume{ObjectMeta: metav1.ObjectMeta{Name: string(claim.UID)}, Spec: corev1.PersistentVolumeSpec{
			StorageClassName: *claim.Spec.StorageClassName, AccessModes: claim.Spec.AccessModes, Capacity: claim.Spec.Resources.Requests,
			ClaimRef: &corev1.ObjectReference{Namespace: claim.Namespace, Name: claim.Name, UID: claim.UID},
		}}
		owner := d.cases[slices.IndexFunc(d.cases, func(c *placementCase) bool { return c.name == claim.Namespace })]
		owner.decode(&volume.Spec, "{local: {path: /data}, nodeAffinity: {required: %s}}", inZone0)
		if err := client.IgnoreAlreadyExists(d.Client.Create(d.t.Context(), volume)); err != nil {
			d.t.Fatal(err)
		}
	}
}
