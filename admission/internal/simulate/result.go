package simulate

import (
	"math"
	"slices"
)

// smallBelow is the number of GPUs below which a job of one pod is small.
const smallBelow = 8

// Result is what happened in a replay.
type Result struct {
	// Jobs has one entry for each row of the trace, in their order.
	Jobs    []JobResult `json:"jobs"`
	Summary Summary     `json:"summary"`

	// Timeline runs from the first submission to the last end of a job.
	Timeline []Sample `json:"-"`
	// Notes say where the cluster's objects were not taken as they are.
	Notes []string `json:"-"`
}

// JobResult is what happened to one job. Times are on the trace's clock.
type JobResult struct {
	Queue         string  `json:"queue"`
	SubmitSeconds float64 `json:"submitSeconds"`
	// StartSeconds is the job's last start, and nil if it never started.
	StartSeconds *float64 `json:"startSeconds"`
	// EndSeconds is nil if the job never ran to its end.
	EndSeconds *float64 `json:"endSeconds"`
	// WaitSeconds is the time in the queue before all of the job's starts together.
	WaitSeconds float64 `json:"waitSeconds"`
	// Nodes has one name for each pod of the last start.
	Nodes     []string `json:"nodes"`
	Evictions int      `json:"evictions,omitempty"`
	// TimedOut is true when the job's limit ended it.
	TimedOut bool `json:"timedOut,omitempty"`
	// Reason and Message are from the Ticket of a job that never ran to its end.
	Reason  string `json:"reason,omitempty"`
	Message string `json:"message,omitempty"`
}

// Summary covers the time from the first submission to the last end of a job.
type Summary struct {
	Jobs     int `json:"jobs"`
	Finished int `json:"finished"`
	// TimedOut counts those of the finished jobs that their limit ended.
	TimedOut        int     `json:"timedOut"`
	MakespanSeconds float64 `json:"makespanSeconds"`

	Waits WaitGroups `json:"waits"`
	// Utilization is UsedGPUHours as a share of GPUHours.
	Utilization              float64 `json:"utilization"`
	GPUHours                 float64 `json:"gpuHours"`
	UsedGPUHours             float64 `json:"usedGPUHours"`
	IdleGPUHoursWhileWaiting float64 `json:"idleGPUHoursWhileWaiting"`
	NodeHours                float64 `json:"nodeHours"`
	PeakNodes                int     `json:"peakNodes"`

	Evictions         int            `json:"evictions"`
	EvictionsByReason map[string]int `json:"evictionsByReason"`
}

// WaitGroups are the waits of the jobs that started.
type WaitGroups struct {
	All Waits `json:"all"`
	// Small jobs have one pod and fewer than 8 GPUs, and Gangs have several pods.
	Small   Waits            `json:"small"`
	Gangs   Waits            `json:"gangs"`
	ByQueue map[string]Waits `json:"byQueue"`
}

// Waits describes the waits of some jobs. Percentiles are by nearest rank.
type Waits struct {
	Jobs           int     `json:"jobs"`
	MeanSeconds    float64 `json:"meanSeconds"`
	MedianSeconds  float64 `json:"medianSeconds"`
	P95Seconds     float64 `json:"p95Seconds"`
	LongestSeconds float64 `json:"longestSeconds"`
}

func newResult(all []*job, timeline *timeline) *Result {
	r := &Result{Summary: Summary{Jobs: len(all), Waits: groupWaits(all), EvictionsByReason: map[string]int{}}}
	from := math.Inf(1)
	var to float64
	for _, j := range all {
		j.result.Evictions = len(j.evictions)
		r.Jobs = append(r.Jobs, j.result)
		r.Summary.countJob(j)
		from = min(from, j.result.SubmitSeconds)
		if end := j.result.EndSeconds; end != nil {
			to = max(to, *end)
		}
	}
	to = max(from, to)
	r.Timeline = timeline.samples(from, to)
	r.Summary.MakespanSeconds = to - from
	r.Summary.integrate(r.Timeline)
	return r
}

func (s *Summary) countJob(j *job) {
	if j.result.EndSeconds != nil {
		s.Finished++
	}
	if j.result.TimedOut {
		s.TimedOut++
	}
	for _, reason := range j.evictions {
		s.Evictions++
		s.EvictionsByReason[reason]++
	}
}

func (s *Summary) integrate(samples []Sample) {
	var gpus, used, idle, nodes float64
	for i, sample := range samples[:len(samples)-1] {
		seconds := samples[i+1].Seconds - sample.Seconds
		gpus += seconds * float64(sample.GPUs)
		used += seconds * float64(sample.UsedGPUs)
		nodes += seconds * float64(sample.Nodes)
		if sample.WaitingJobs > 0 {
			idle += seconds * float64(sample.GPUs-sample.UsedGPUs)
		}
		s.PeakNodes = max(s.PeakNodes, sample.Nodes)
	}
	const hour = 3600
	s.GPUHours = gpus / hour
	s.UsedGPUHours = used / hour
	s.IdleGPUHoursWhileWaiting = idle / hour
	s.NodeHours = nodes / hour
	if gpus > 0 {
		s.Utilization = used / gpus
	}
}

func groupWaits(jobs []*job) WaitGroups {
	var all, small, gangs []float64
	byQueue := map[string][]float64{}
	for _, j := range jobs {
		if j.result.StartSeconds == nil {
			continue
		}
		wait := j.result.WaitSeconds
		all = append(all, wait)
		byQueue[j.result.Queue] = append(byQueue[j.result.Queue], wait)
		switch {
		case j.row.Pods > 1:
			gangs = append(gangs, wait)
		case j.row.GPUsPerPod < smallBelow:
			small = append(small, wait)
		}
	}
	groups := WaitGroups{All: describe(all), Small: describe(small), Gangs: describe(gangs), ByQueue: map[string]Waits{}}
	for queue, waits := range byQueue {
		groups.ByQueue[queue] = describe(waits)
	}
	return groups
}

func describe(waits []float64) Waits {
	if len(waits) == 0 {
		return Waits{}
	}
	slices.Sort(waits)
	var sum float64
	for _, wait := range waits {
		sum += wait
	}
	percentile := func(percent int) float64 { return waits[(percent*len(waits)+99)/100-1] }
	return Waits{
		Jobs: len(waits), MeanSeconds: sum / float64(len(waits)),
		MedianSeconds: percentile(50), P95Seconds: percentile(95), LongestSeconds: percentile(100),
	}
}
