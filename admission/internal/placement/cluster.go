// Package placement decides whether, and where, all of a job's pods fit.
//
// A Cluster is an incrementally updated table of nodes. A View is a cheap
// overlay on it, on which decisions are made. Nothing here is safe for
// concurrent use, and no object passed in is ever modified. What is returned
// may be shared, and must not be modified either.
//
// The Cluster only indexes objects and notes which nodes they touch. Before a
// decision, each touched node is summed up anew as an immutable node. A search
// then tries plans on copies of the few nodes that it changes.
package placement

import (
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/gpugate/gpugate/internal/nodestate"
)

// Cluster is the table of nodes and of everything that uses them.
type Cluster struct {
	features   Features
	classifier nodestate.Classifier
	allocator  *allocator
	filter     nodeFilter

	nodes        map[string]*nodeEntry
	namespaces   namespaceTable
	pods         map[types.NamespacedName]*podEntry
	owners       map[types.UID]*ownerEntry
	plannedNodes sets.Set[string] // nodes with reserved assignments
	daemons      daemonTable
	// expectingNodes had, when they were last built, a DaemonSet's pod that has yet to land.
	expectingNodes sets.Set[string]

	pools        *poolTable
	classes      *deviceClasses
	resolver     *claimResolver
	assumedPools *memo[assumedPools]

	claims map[types.NamespacedName]*claimEntry
	// claimsOf lists allocated claims by the pods that use them. A claim is
	// abandoned when all of those have ended or are gone.
	claimsOf  map[types.NamespacedName][]*claimEntry
	abandoned sets.Set[*claimEntry]

	storage *storage

	// version counts all changes. The others are its value at the last change of one kind.
	version           uint64
	classesVersion    uint64 // what every resolved pod depends on: classes and spanning pools
	referencesVersion uint64 // what some resolved pod may depend on: the above, templates and volumes
	inventoryVersion  uint64 // nodes and devices, whatever their load

	freed   uint64
	awaited awaited

	snapshot *snapshot
	dirty    sets.Set[string]
	// changedNodes is what TakeRefitted returns next.
	changedNodes sets.Set[string]
}

// NewCluster returns an empty table.
func NewCluster(features Features) *Cluster {
	classesByName := map[string]*resourcev1.DeviceClass{}
	claims := map[types.NamespacedName]*claimEntry{}
	allocator := newAllocator(features.allocator, classesByName)
	filter := nodeFilter{comparingToleration: features.comparingToleration}
	pools := newPoolTable(allocator)
	classes := &deviceClasses{features: features, allocator: allocator, pools: pools, byName: classesByName, shares: map[string]bool{}}
	resolver := &claimResolver{allocator: allocator, classes: classes, pools: pools, claims: claims, templates: map[types.NamespacedName]*claimSpec{}}
	return &Cluster{
		features:       features,
		allocator:      allocator,
		filter:         filter,
		nodes:          map[string]*nodeEntry{},
		namespaces:     namespaceTable{},
		pods:           map[types.NamespacedName]*podEntry{},
		owners:         map[types.UID]*ownerEntry{},
		plannedNodes:   sets.New[string](),
		daemons:        daemonTable{filter: filter},
		expectingNodes: sets.New[string](),
		pools:          pools,
		classes:        classes,
		resolver:       resolver,
		assumedPools:   newMemo(1<<9, func(assumedPools) int { return 1 }),
		claims:         claims,
		claimsOf:       map[types.NamespacedName][]*claimEntry{},
		abandoned:      sets.New[*claimEntry](),
		storage:        newStorage(&allocator.steps),
		awaited:        awaited{sets.New[*Pod](), sets.New[types.NamespacedName]()},
		version:        1,
		snapshot:       &snapshot{nodes: map[string]*nodeInfo{}},
		dirty:          sets.New[string](),
		changedNodes:   sets.New[string](),
	}
}

// Set adds or replaces a Node, Namespace, DaemonSet, ResourceSlice, ResourceClaim,
// ResourceClaimTemplate, DeviceClass, DeviceTaintRule (resource/v1),
// PersistentVolume, PersistentVolumeClaim or StorageClass, in any order, and ignores
// other types. It reports whether any answer may have changed: false for a heartbeat.
func (c *Cluster) Set(obj runtime.Object) bool { return c.update(obj, true) }

// Delete undoes Set or SetPod.
func (c *Cluster) Delete(obj runtime.Object) bool {
	if pod, ok := obj.(*corev1.Pod); ok {
		return c.replacePod(keyOf(pod), nil)
	}
	return c.update(obj, false)
}

func (c *Cluster) update(obj runtime.Object, exists bool) bool {
	switch obj := obj.(type) {
	case *corev1.Node:
		return c.replaceNode(obj.Name, orNil(obj, exists))
	case *appsv1.DaemonSet:
		return c.replaceDaemonSet(keyOf(obj), orNil(obj, exists))
	case *corev1.Namespace:
		return c.replaceNamespace(obj.Name, orNil(obj, exists))
	case *resourcev1.ResourceSlice:
		return c.replaceSlice(obj.Name, orNil(obj, exists))
	case *resourcev1.ResourceClaim:
		return c.replaceClaim(keyOf(obj), orNil(obj, exists))
	case *resourcev1.DeviceTaintRule:
		return c.replaceRule(obj.Name, orNil(obj, exists))
	case *resourcev1.DeviceClass:
		return replace(c.classes.byName, obj.Name, orNil(obj, exists), c.touchClasses, func(class *resourcev1.DeviceClass) any {
			return []any{class.Spec.Selectors, class.Spec.ExtendedResourceName, class.CreationTimestamp}
		})
	case *resourcev1.ResourceClaimTemplate:
		return replace(c.resolver.templates, keyOf(obj), orNil(newClaimSpec(&obj.Spec.Spec), exists), c.touchReferences,
			func(spec *claimSpec) any { return spec.encoded })
	case *corev1.PersistentVolume:
		return replace(c.storage.volumes, obj.Name, orNil(obj, exists), c.touchStorage, readOfVolume)
	case *corev1.PersistentVolumeClaim:
		return replace(c.storage.claims, keyOf(obj), orNil(obj, exists), c.touchReferences, readOfVolumeClaim)
	case *storagev1.StorageClass:
		return replace(c.storage.classes, obj.Name, orNil(obj, exists), c.touchStorage, readOfStorageClass)
	}
	return false
}

func orNil[T any](value *T, exists bool) *T {
	if exists {
		return value
	}
	return nil
}

// replace stores a value, or deletes it if nil, and calls changed, unless the
// part of it that matters is as before.
func replace[K comparable, V any](table map[K]*V, key K, value *V, changed func(), matters func(*V) any) bool {
	old := table[key]
	if old == value || old != nil && value != nil && equality.Semantic.DeepEqual(matters(old), matters(value)) {
		return false
	}
	store(table, key, value)
	changed()
	return true
}

func store[K comparable, V any](table map[K]*V, key K, value *V) {
	if value == nil {
		delete(table, key)
	} else {
		table[key] = value
	}
}

func (c *Cluster) replaceNamespace(name string, namespace *corev1.Namespace) bool {
	changed := c.namespaces.set(name, namespace)
	if changed {
		c.noteFreed()
	}
	return changed
}

// touchReferences notes that pods may now resolve differently, those of assignments included.
func (c *Cluster) touchReferences() {
	c.noteFreed()
	c.referencesVersion = c.version
	for name := range c.plannedNodes {
		c.touch(name)
	}
	for name := range c.expectingNodes {
		c.touch(name)
	}
}

func (c *Cluster) touchClasses() {
	c.touchReferences()
	c.classesVersion = c.version
	clear(c.classes.shares)
}
