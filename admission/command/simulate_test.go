package command_test

import (
	"encoding/json"
	"encoding/xml"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/gpugate/gpugate/admission/command"
)

const twoJobs = "submit_s,duration_s,pods,gpus_per_pod\n100,600,2,8\n40,300,1,8\n"

func runSimulate(stdin string, args ...string) (stdout, stderr string, err error) {
	var out, errOut strings.Builder
	cmd := command.Simulate()
	cmd.SilenceUsage = true
	cmd.SetArgs(args)
	cmd.SetIn(strings.NewReader(stdin))
	cmd.SetOut(&out)
	cmd.SetErr(&errOut)
	err = cmd.Execute()
	return out.String(), errOut.String(), err
}

func saveAs(t *testing.T, name, content string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), name)
	if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

type simulatedJob struct {
	StartSeconds *float64 `json:"startSeconds"`
	Nodes        []string `json:"nodes"`
	Reason       string   `json:"reason"`
}

func simulatedJobs(t *testing.T, trace string, args ...string) []simulatedJob {
	t.Helper()
	stdout, _, err := runSimulate(trace, append(args, "--trace=-", "-ojson")...)
	if err != nil {
		t.Fatal(err)
	}
	var result struct {
		Jobs    []simulatedJob `json:"jobs"`
		Summary map[string]any `json:"summary"`
	}
	if err := json.Unmarshal([]byte(stdout), &result); err != nil || len(result.Summary) == 0 {
		t.Fatalf("%v in:\n%s", err, stdout)
	}
	return result.Jobs
}

func TestSimulateListsJobsInTheOrderOfTheRows(t *testing.T) {
	jobs := simulatedJobs(t, twoJobs, "--nodes=2")
	if len(jobs) != 2 || *jobs[0].StartSeconds != 340 || strings.Join(jobs[0].Nodes, " ") != "node-1 node-2" || *jobs[1].StartSeconds != 40 {
		t.Errorf("jobs are %+v", jobs)
	}
}

func TestSimulatePrintsASummary(t *testing.T) {
	stdout, stderr, err := runSimulate(twoJobs+"50,1,1,9\n", "--trace=-", "--nodes=2")
	want := `Jobs:                     2 of 3 finished in 15.0m
Utilization:              83.3% (3.3 of 4.0 GPU-hours)
Idle while a job waits:   0.5 GPU-hours
Node-hours:               0.5 (at most 2 at once)
Evictions:                0

WAITS           JOBS   MEAN   MEDIAN   P95    LONGEST
all jobs        2      2.0m   0s       4.0m   4.0m
small jobs      0      -      -        -      -
gangs           1      4.0m   4.0m     4.0m   4.0m
queue default   2      2.0m   0s       4.0m   4.0m

Jobs that can never run:
  row 3: NoFit: `
	if err != nil || stderr != "" || !strings.HasPrefix(stdout, want) {
		t.Errorf("got %v and:\n%s%s", err, stdout, stderr)
	}
}

func TestSimulateLaysLaterFilesOverEarlierOnes(t *testing.T) {
	const queue = "apiVersion: gpugate.dev/v1alpha1\nkind: Queue\nmetadata: {name: default}\n"
	tight := "--cluster=" + saveAs(t, "tight.yaml", queue+"spec: {quotas: [{resource: nvidia.com/gpu, max: 8}]}\n")
	open := "--cluster=" + saveAs(t, "open.yaml", queue)
	if gang := simulatedJobs(t, twoJobs, "--nodes=2", open, tight)[0]; gang.StartSeconds != nil || gang.Reason != "QuotaExceeded" {
		t.Errorf("under the tight quota the gang is %+v", gang)
	}
	if gang := simulatedJobs(t, twoJobs, "--nodes=2", tight, open)[0]; gang.StartSeconds == nil {
		t.Errorf("with the quota lifted the gang is %+v", gang)
	}

	const node = "apiVersion: v1\nkind: Node\nmetadata: {name: node-1}\n"
	if gang := simulatedJobs(t, twoJobs, "--nodes=2", "--cluster="+saveAs(t, "bare.yaml", node))[0]; gang.StartSeconds == nil {
		t.Errorf("a Node with no status lost its GPUs: the gang is %+v", gang)
	}
	if gang := simulatedJobs(t, twoJobs, "--nodes=2", "--cluster="+saveAs(t, "cordon.yaml", node+"spec: {unschedulable: true}\n"))[0]; gang.Reason != "NoFit" {
		t.Errorf("with a node cordoned the gang is %+v", gang)
	}
}

func TestSimulateRunsTheExample(t *testing.T) {
	whole, err := os.ReadFile("../../examples/traces/philly-gangs.csv")
	if err != nil {
		t.Fatal(err)
	}
	first := strings.Join(strings.Split(string(whole), "\n")[:101], "\n")
	stdout, stderr, err := runSimulate(first, "--trace=-", "--cluster=../../examples/traces/cluster.yaml")
	if err != nil || strings.Contains(stderr, "Warning") || !strings.Contains(stdout, "100 of 100 finished") || !strings.Contains(stdout, "queue ee9e8c") {
		t.Errorf("got %v and:\n%s%s", err, stdout, stderr)
	}
}

func TestChartKeepsTheNameOfTheTraceAsText(t *testing.T) {
	const name = `<script>&"x.csv`
	path := filepath.Join(t.TempDir(), "chart.svg")
	if _, _, err := runSimulate("", "--trace="+saveAs(t, name, twoJobs), "--nodes=2", "--chart="+path); err != nil {
		t.Fatal(err)
	}
	svg, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	var chart struct {
		Texts []string `xml:"text"`
	}
	if err := xml.Unmarshal(svg, &chart); err != nil || chart.Texts[0] != "gpugate simulate: "+name {
		t.Errorf("got %v and the texts %q", err, chart.Texts)
	}
}

func TestSimulateNamesTheCauseOfAnError(t *testing.T) {
	trace := saveAs(t, "jobs.csv", twoJobs)
	for want, args := range map[string][]string{
		"pass a trace":                       {"--nodes=1"},
		"describe the cluster":               {"--trace", trace},
		"--nodes must":                       {"--trace", trace, "--nodes=-1"},
		"--gpus-per-node must":               {"--trace", trace, "--nodes=1", "--gpus-per-node=0"},
		"--broken-share must":                {"--trace", trace, "--nodes=1", "--broken-share=NaN"},
		"must be from 0 to 24h":              {"--trace", trace, "--nodes=1", "--join-time=-1s"},
		"--gpu-resource must":                {"--trace", trace, "--nodes=1", "--gpu-resource=cpu"},
		"only one of the files":              {"--trace=-", "--cluster=-"},
		"would overwrite":                    {"--trace", trace, "--nodes=1", "--chart", trace},
		"writing the chart":                  {"--trace", trace, "--nodes=1", "--chart", t.TempDir()},
		"missing.csv: no such file":          {"--trace=missing.csv", "--nodes=1"},
		"standard input: has no header":      {"--trace=-", "--nodes=1"},
		"bad.csv: line 4, column 3 (pods): ": {"--trace", saveAs(t, "bad.csv", twoJobs+"1,1,two,1\n"), "--nodes=1"},
	} {
		if _, _, err := runSimulate("", args...); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %q", args, err, want)
		}
	}
}
