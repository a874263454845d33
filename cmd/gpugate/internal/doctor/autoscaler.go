package doctor

import (
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/gpugate/gpugate/internal/nodestate"
)

// The prefixes that the Cluster Autoscaler knows without a flag.
const (
	startupPrefix    = "startup-taint.cluster-autoscaler.kubernetes.io/"
	oldStartupPrefix = "ignore-taint.cluster-autoscaler.kubernetes.io/"
	statusPrefix     = "status-taint.cluster-autoscaler.kubernetes.io/"
)

const overbuying = "It takes a starting node for a useless one, and buys either more, up to the pool's maximum, or none."

func checkAutoscalers(c *Cluster, _ time.Time) []Finding {
	startup, unhealthy := sets.New[string](), sets.New[string]()
	for _, rule := range c.rules {
		startup.Insert(rule.Spec.Taint.Key)
		if taint := rule.Spec.UnhealthyTaint; taint != nil && taint.Key != "" && !strings.HasPrefix(taint.Key, statusPrefix) {
			unhealthy.Insert(taint.Key)
		}
	}
	autoscalers := c.clusterAutoscalers()
	findings := slices.Concat(c.growthFindings(), c.flagFindings())
	if len(autoscalers) > 0 || c.autoscalers.HasStatus {
		findings = append(findings, c.draOnlyFindings()...)
	}
	for _, key := range sets.List(startup) {
		findings = append(findings, c.karpenterFindings(key)...)
		if strings.HasPrefix(key, startupPrefix) || strings.HasPrefix(key, oldStartupPrefix) {
			continue
		}
		if len(autoscalers) == 0 && c.autoscalers.HasStatus {
			findings = append(findings, Finding{
				Problem: fmt.Sprintf("The Cluster Autoscaler runs outside this cluster, where a managed one cannot be told of the startup taint %s. %s", key, overbuying),
				Fix:     fmt.Sprintf("Use the key %sgpu in the ReadinessRule and the node pools. If you run it yourself with --startup-taint, pass --skip=autoscaler.", startupPrefix),
			})
		}
		for _, name := range slices.Sorted(maps.Keys(autoscalers)) {
			if !knowsStartupTaint(autoscalers[name], key) {
				findings = append(findings, Finding{
					Problem: fmt.Sprintf("The Cluster Autoscaler (%s) is not told of the startup taint %s. %s", name, key, overbuying),
					Fix:     fmt.Sprintf("Start it with --startup-taint=%s, or use a key under %s.", key, startupPrefix),
				})
			}
		}
	}
	for _, key := range sets.List(unhealthy) {
		for _, name := range slices.Sorted(maps.Keys(autoscalers)) {
			if !slices.Contains(flagValues(autoscalers[name], "status-taint"), key) {
				findings = append(findings, Finding{
					Problem: fmt.Sprintf("The Cluster Autoscaler (%s) is not told of the unhealthy taint %s. It can copy the taint into its picture of a pool, and then buys nothing there.", name, key),
					Fix:     fmt.Sprintf("Start it with --status-taint=%s, or use the key %s.", key, nodestate.DefaultUnhealthyTaintKey),
				})
			}
		}
	}
	return findings
}

func knowsStartupTaint(words []string, key string) bool {
	return slices.Contains(flagValues(words, "startup-taint"), key) || slices.Contains(flagValues(words, "ignore-taint"), key) ||
		slices.ContainsFunc(flagValues(words, "startup-taint-prefix"), func(prefix string) bool { return strings.HasPrefix(key, prefix) })
}

// clusterAutoscalers returns the command line of each, by the object to edit.
func (c *Cluster) clusterAutoscalers() map[string][]string {
	found := map[string][]string{}
	add := func(name string, spec *corev1.PodSpec) {
		for _, container := range spec.Containers {
			image, _, _ := strings.Cut(strings.ReplaceAll(path.Base(container.Image), "@", ":"), ":")
			if runs(container, "cluster-autoscaler") || image == "cluster-autoscaler" {
				found[name] = commandLine(container)
			}
		}
	}
	for _, deployment := range c.deployments.Items {
		add("Deployment "+deployment.Namespace+"/"+deployment.Name, &deployment.Spec.Template.Spec)
	}
	if len(found) == 0 {
		for _, pod := range c.pods.Items {
			add("Pod "+pod.Namespace+"/"+pod.Name, &pod.Spec)
		}
	}
	return found
}

func (c *Cluster) karpenterFindings(key string) []Finding {
	hasKey := func(taint corev1.Taint) bool { return taint.Key == key }
	var findings []Finding
	for _, pool := range c.autoscalers.NodePools {
		undeclared := !slices.ContainsFunc(pool.StartupTaints, hasKey) && slices.ContainsFunc(c.nodes.Items, func(node corev1.Node) bool {
			return node.Labels["karpenter.sh/nodepool"] == pool.Name && slices.ContainsFunc(node.Spec.Taints, hasKey)
		})
		if undeclared || slices.ContainsFunc(pool.Taints, hasKey) {
			findings = append(findings, Finding{
				Problem: fmt.Sprintf("Karpenter's NodePool %s is not told that the taint %s goes away, so it misjudges what a new node can run.", pool.Name, key),
				Fix:     "List the taint under spec.template.spec.startupTaints, and not under taints.",
			})
		}
	}
	return findings
}

// commandLine splits arguments at spaces too, for commands that a shell runs.
func commandLine(container corev1.Container) []string {
	unquoted := strings.NewReplacer(`"`, "", "'", "").Replace(strings.Join(slices.Concat(container.Command, container.Args), " "))
	return strings.Fields(unquoted)
}

func runs(container corev1.Container, program string) bool {
	return slices.ContainsFunc(commandLine(container), func(word string) bool {
		return !strings.HasPrefix(word, "-") && path.Base(word) == program
	})
}

// flagValues returns each value of a flag, given as --name=value or --name value.
func flagValues(words []string, name string) []string {
	var values []string
	for i, word := range words {
		if value, ok := strings.CutPrefix(word, "--"+name+"="); ok {
			values = append(values, value)
		} else if word == "--"+name && i+1 < len(words) {
			values = append(values, words[i+1])
		}
	}
	return values
}
