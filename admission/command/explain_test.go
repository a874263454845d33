package command

import (
	"encoding/json"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/gpugate/gpugate/internal/exitcode"
)

const cases = "../testdata/cases"

type result struct {
	stdout, stderr string
	exit           int
}

// explainFiles runs the command with no cluster to reach.
func explainFiles(stdin string, args ...string) result {
	var stdout, stderr strings.Builder
	command := Explain(nil)
	command.SilenceUsage, command.SilenceErrors = true, true
	command.SetArgs(args)
	command.SetIn(strings.NewReader(stdin))
	command.SetOut(&stdout)
	command.SetErr(&stderr)
	err := command.Execute()
	exit, said := errors.AsType[exitcode.Error](err)
	if err != nil && !said {
		exit = 2
		stderr.WriteString(err.Error())
	}
	return result{stdout.String(), stderr.String(), int(exit)}
}

func TestCasesGiveTheirVerdicts(t *testing.T) {
	verdicts, err := filepath.Glob(filepath.Join(cases, "*", "verdict"))
	if err != nil || len(verdicts) == 0 {
		t.Fatalf("no cases: %v", err)
	}
	for _, path := range verdicts {
		dir := filepath.Dir(path)
		t.Run(filepath.Base(dir), func(t *testing.T) {
			content, err := os.ReadFile(path)
			if err != nil {
				t.Fatal(err)
			}
			want := strings.TrimSpace(string(content))
			got := explainFiles("", "-f", filepath.Join(dir, "job.yaml"), "--cluster", filepath.Join(dir, "cluster.yaml"), "-o", "json")
			var answer struct{ Verdict, Message string }
			if err := json.Unmarshal([]byte(got.stdout), &answer); err != nil {
				t.Fatalf("%v in %+v", err, got)
			}
			exits := map[string]int{"Fits": 0, "WaitingForNodes": 1, "NoFit": 1, "Invalid": 2}
			if answer.Verdict != want || answer.Message == "" || got.exit != exits[want] || got.stderr != "" {
				t.Errorf("want %s, got %+v", want, got)
			}
		})
	}
}

const (
	podSpec  = `{restartPolicy: Never, containers: [{name: c, image: i}], resourceClaims: [{name: g, resourceClaimTemplateName: gpus}]}`
	template = `
apiVersion: resource.k8s.io/v1beta1
kind: ResourceClaimTemplate
metadata: {name: gpus}
spec: {spec: {devices: {requests: [{name: g, deviceClassName: gpu.nvidia.com, count: 2}]}}}
---
`
	channels = `
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata: {name: compute-domain-default-channel.nvidia.com}
spec: {selectors: [{cel: {expression: device.driver == 'compute-domain.nvidia.com'}}]}
---
apiVersion: resource.k8s.io/v1
kind: ResourceSlice
metadata: {name: channels}
spec: {driver: compute-domain.nvidia.com, nodeName: a, pool: {name: a, generation: 1, resourceSliceCount: 1}, devices: [{name: channel-0}]}
---
`
)

func job(name, spec string) string {
	return "apiVersion: batch/v1\nkind: Job\nmetadata: {name: " + name + "}\nspec: {" + spec + "template: {spec: " + podSpec + "}}\n---\n"
}

func groupPod(name, size string) string {
	return "apiVersion: v1\nkind: Pod\nmetadata:\n  name: " + name + "\n  labels: {gpugate.dev/queue: q, gpugate.dev/pod-group: g}\n" +
		"  annotations: {gpugate.dev/pod-group-size: '" + size + "'}\nspec: " + podSpec + "\n---\n"
}

// The cluster has one node, a, with four GPUs, and a template gpus that asks for all of them.
func TestExplainOnFiles(t *testing.T) {
	for name, test := range map[string]struct {
		file string
		args []string
		exit int
		want string
	}{
		"the job's file overrides a template": {file: template + job("j", "parallelism: 2, "), want: "main: 2 on a"},
		"the cluster's template":              {file: job("j", "parallelism: 2, "), exit: 1, want: "1 of 2 pods fit"},
		"a saved job starts anew":             {file: strings.TrimSuffix(job("j", "completions: 2, parallelism: 2, "), "---\n") + "status: {succeeded: 2}", exit: 1, want: "NoFit"},
		"yes for true":                        {file: job("j", "suspend: yes, "), want: "main: 1 on a"},
		"a misspelled field":                  {file: job("j", "paralelism: 2, "), want: `unknown field "spec.paralelism"`},
		"a CronJob": {
			file: "apiVersion: batch/v1\nkind: CronJob\nmetadata: {name: c}\nspec: {jobTemplate: {spec: {template: {spec: " + podSpec + "}}}}", want: "main: 1 on a",
		},
		"a Deployment": {
			file: template + "apiVersion: apps/v1\nkind: Deployment\nmetadata: {name: d}\nspec: {replicas: 2, template: {spec: " + podSpec + "}}", want: "main: 2 on a",
		},
		"a StatefulSet with a volume of no class": {
			file: "apiVersion: apps/v1\nkind: StatefulSet\nmetadata: {name: s}\n" +
				"spec: {volumeClaimTemplates: [{metadata: {name: data}, spec: {accessModes: [ReadWriteOnce], storageClassName: missing}}], template: {spec: " + podSpec + "}}",
			exit: 2, want: `"missing"`,
		},
		"a LeaderWorkerSet": {
			file: template + "apiVersion: leaderworkerset.x-k8s.io/v1\nkind: LeaderWorkerSet\nmetadata: {name: l}\n" +
				"spec: {leaderWorkerTemplate: {size: 3, workerTemplate: {spec: " + podSpec + "}}}",
			exit: 1, want: "2 of 3 pods fit",
		},
		"a label on the Deployment itself": {
			file: "apiVersion: apps/v1\nkind: Deployment\nmetadata: {name: d, labels: {gpugate.dev/queue: q}}\nspec: {template: {spec: " + podSpec + "}}",
			exit: 2, want: "put it in its pod template",
		},
		"a job beside a Deployment": {file: job("j", "") + "apiVersion: apps/v1\nkind: Deployment\nmetadata: {name: d}", want: "job/j"},
		"one pod for its group":     {file: template + groupPod("p", "3"), exit: 1, want: "2 of 3 pods fit"},
		"a whole group":             {file: template + groupPod("p", "2") + groupPod("q", "2"), want: "main: 2 on a"},
		"a JobSet": {
			file: template + "apiVersion: jobset.x-k8s.io/v1alpha2\nkind: JobSet\nmetadata: {name: s}\n" +
				"spec: {replicatedJobs: [{name: workers, replicas: 2, template: {spec: {template: {spec: " + podSpec + "}}}}]}",
			want: "workers: 2 on a",
		},
		"a ComputeDomain and its job": {
			file: "apiVersion: resource.nvidia.com/v1beta1\nkind: ComputeDomain\nmetadata: {name: d}\nspec: {channel: {resourceClaimTemplate: {name: channel}}}\n---\n" +
				channels + strings.Replace(job("j", ""), "resourceClaims: [", "resourceClaims: [{name: c, resourceClaimTemplateName: channel}, ", 1),
			want: "main: 1 on a",
		},
		"an older version of a custom kind": {
			file: "apiVersion: ray.io/v1alpha1\nkind: RayCluster\nmetadata: {name: r}\nspec: {headGroupSpec: {template: {spec: " + podSpec + "}}}", want: "head: 1 on a",
		},
		"a word for a quantity in a custom kind": {
			file: "apiVersion: ray.io/v1\nkind: RayCluster\nmetadata: {name: r}\n" +
				"spec: {headGroupSpec: {template: {spec: {containers: [{name: c, resources: {limits: {nvidia.com/gpu: eight}}}]}}}}",
			exit: 2, want: `spec.containers[0].resources.limits.nvidia.com/gpu: "eight"`,
		},
		"two jobs":                {file: job("j", "") + job("k", ""), exit: 2, want: "holds 2 jobs (job/j, job/k)"},
		"one of two jobs":         {file: job("j", "") + job("k", "parallelism: 2, "), args: []string{"Jobs.batch/k"}, exit: 1, want: "job/k"},
		"kind and name":           {file: job("j", "") + job("k", ""), args: []string{"job", "j"}, want: "job/j"},
		"no job":                  {file: template, exit: 2, want: "holds no job, only resource.k8s.io/v1beta1 ResourceClaimTemplate"},
		"no such job":             {file: job("j", ""), args: []string{"job/k"}, exit: 2, want: "holds no job/k"},
		"no such kind":            {file: job("j", ""), args: []string{"node/a"}, exit: 2, want: `"node" is no kind of job`},
		"no containers":           {file: "apiVersion: batch/v1\nkind: Job\nmetadata: {name: j}", exit: 2, want: "has no containers"},
		"bad version":             {file: job("j", ""), args: []string{"--kubernetes-version=new"}, exit: 2, want: `"new" is no Kubernetes version`},
		"bad gate":                {file: job("j", ""), args: []string{"--feature-gates=Fast=true"}, exit: 2, want: `unknown feature gate "Fast"`},
		"bad format":              {file: job("j", ""), args: []string{"-o", "xml"}, exit: 2, want: "-o must be text or json"},
		"two from standard input": {file: job("j", ""), args: []string{"--cluster=-"}, exit: 2, want: "only one of the files"},
	} {
		t.Run(name, func(t *testing.T) {
			got := explainFiles(test.file, append([]string{"-f", "-", "--cluster", filepath.Join(cases, "whole-node", "cluster.yaml")}, test.args...)...)
			if got.exit != test.exit || !strings.Contains(got.stdout+got.stderr, test.want) {
				t.Errorf("want exit %d and %q, got %+v", test.exit, test.want, got)
			}
		})
	}
}

// DRA serves extended resources by default from Kubernetes 1.36.
func TestVersionDecidesFeatures(t *testing.T) {
	const from134 = "apiVersion: v1\nkind: Namespace\nmetadata: {name: kube-system, annotations: {gpugate.dev/kubernetes-version: '1.34'}}"
	dir := filepath.Join(cases, "extended-resource-over-dra")
	for flags, want := range map[string]int{
		"--kubernetes-version=v1.35.2":                                       1,
		"--kubernetes-version=1.35 --feature-gates=DRAExtendedResource=true": 0,
		"--cluster=-":                           1,
		"--cluster=- --kubernetes-version=1.36": 0,
	} {
		args := append(strings.Fields(flags), "-f", filepath.Join(dir, "job.yaml"), "--cluster", filepath.Join(dir, "cluster.yaml"))
		if got := explainFiles(from134, args...); got.exit != want {
			t.Errorf("%s: want exit %d, got %+v", flags, want, got)
		}
	}
}
