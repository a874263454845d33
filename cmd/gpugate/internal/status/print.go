package status

import (
	"cmp"
	"fmt"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/duration"
	"k8s.io/cli-runtime/pkg/printers"

	"github.com/gpugate/gpugate/api/v1alpha1"
	"github.com/gpugate/gpugate/internal/nodestate"
)

const blank = "-"

// Text returns the report as tables. It lists at most limit jobs of each queue
// and limit nodes, or all if limit is 0.
func (r *Report) Text(now time.Time, limit int) string {
	sections := []string{
		r.queueTable(), r.shareTable(), r.jobTable(now, limit), r.runningTable(now, limit),
		r.nodeTable(now, limit), r.poolTable(), r.workerTable(), r.dispatchedTable(limit),
	}
	for _, warning := range r.Warnings {
		sections = append(sections, "Warning: "+oneLine(warning)+"\n")
	}
	var text strings.Builder
	for _, section := range sections {
		if section != "" && text.Len() > 0 {
			text.WriteString("\n")
		}
		text.WriteString(section)
	}
	return text.String()
}

func (r *Report) queueTable() string {
	var rows [][]any
	var notes string
	for _, queue := range r.Queues {
		start := []any{queue.Name, cmp.Or(queue.Parent, blank), queue.Pending, queue.Admitted}
		if len(queue.Quotas) == 0 {
			rows = append(rows, append(start, "unlimited", blank, blank, blank, blank))
		}
		for _, quota := range queue.Quotas {
			rows = append(rows, append(start, quota.Name, &quota.Used, bound(quota.Min), bound(quota.Max), &quota.AwaitingNodes))
			start = []any{"", "", "", ""}
		}
		for _, note := range queue.Notes {
			notes += fmt.Sprintf("Queue %s: %s\n", queue.Name, oneLine(note))
		}
	}
	return table("QUEUE\tPARENT\tPENDING\tADMITTED\tQUOTA\tUSED\tMIN\tMAX\tAWAITING NODES", rows) + notes
}

func (r *Report) jobTable(now time.Time, limit int) string {
	if len(r.Waiting) == 0 {
		return "No job is waiting.\n"
	}
	var rows [][]any
	seen := map[string]int{}
	for _, job := range r.Waiting {
		if seen[job.Queue]++; limit > 0 && seen[job.Queue] > limit {
			continue
		}
		var position any = job.Position
		if job.Position == 0 {
			position = blank
		}
		rows = append(rows, []any{job.Queue, position, job.Namespace, strings.ToLower(job.Kind) + "/" + job.Name,
			job.Priority, age(job.QueuedAt, now), starts(job.ExpectedStart, now), cmp.Or(job.Reason, blank), job.Message})
	}
	return table("QUEUE\tPOSITION\tNAMESPACE\tWAITING JOB\tPRIORITY\tAGE\tSTARTS\tREASON\tMESSAGE", rows) + more(len(r.Waiting)-len(rows))
}

func (r *Report) shareTable() string {
	var rows [][]any
	for _, share := range r.Shares {
		rows = append(rows, []any{share.Queue, share.Namespace, share.Pending, share.Admitted, share.GPUs})
	}
	return table("QUEUE\tNAMESPACE\tPENDING\tADMITTED\tGPUS IN USE", rows)
}

func (r *Report) runningTable(now time.Time, limit int) string {
	if r.Running != nil && len(r.Running) == 0 {
		return "No job is running.\n"
	}
	var rows [][]any
	seen := map[string]int{}
	for _, job := range r.Running {
		seen[job.Queue]++
		if limit == 0 || seen[job.Queue] <= limit {
			rows = append(rows, []any{job.Queue, job.Namespace, strings.ToLower(job.Kind) + "/" + job.Name,
				job.Priority, age(job.AdmittedAt, now), job.Pods, job.GPUs, few(job.Nodes)})
		}
	}
	return table("QUEUE\tNAMESPACE\tRUNNING JOB\tPRIORITY\tADMITTED\tPODS\tGPUS\tNODES", rows) + more(len(r.Running)-len(rows))
}

func (r *Report) nodeTable(now time.Time, limit int) string {
	var counts []string
	for _, state := range []nodestate.State{nodestate.Usable, degraded, triedLast, failing, cordoned, nodestate.Starting, nodestate.Unhealthy, nodestate.NotReady, nodestate.Deleting} {
		if n := r.NodeCounts[state]; n > 0 {
			counts = append(counts, fmt.Sprintf("%d %s", n, state))
		}
	}
	if len(counts) == 0 {
		return ""
	}
	var rows [][]any
	for _, node := range r.Nodes {
		if limit == 0 || len(rows) < limit {
			rows = append(rows, []any{node.Name, node.State, age(node.Created, now), cmp.Or(node.Cause, blank)})
		}
	}
	return "Nodes: " + strings.Join(counts, ", ") + "\n" + table("NODE\tSTATE\tAGE\tCAUSE", rows) + more(len(r.Nodes)-len(rows))
}

func (r *Report) poolTable() string {
	var rows [][]any
	for _, pool := range r.Pools {
		var maxNodes any = blank
		if pool.MaxNodes != nil {
			maxNodes = *pool.MaxNodes
		}
		rows = append(rows, []any{pool.Name, pool.Ready, pool.Starting, pool.Asked, maxNodes, cmp.Or(pool.Shape, blank), few(pool.GrowingFor)})
	}
	return table("POOL\tREADY\tSTARTING\tASKED\tMAX\tSHAPE\tGROWING FOR", rows)
}

func table(header string, rows [][]any) string {
	if len(rows) == 0 {
		return ""
	}
	var text strings.Builder
	w := printers.GetNewTabWriter(&text)
	fmt.Fprintln(w, header)
	for _, row := range rows {
		cells := make([]string, len(row))
		for i, cell := range row {
			cells[i] = oneLine(fmt.Sprint(cell))
		}
		fmt.Fprintln(w, strings.Join(cells, "\t"))
	}
	w.Flush()
	return text.String()
}

// oneLine keeps a message, which may quote a user's CEL, from breaking the table
// or steering the terminal.
func oneLine(text string) string {
	return printers.EscapeTerminal(strings.Join(strings.Fields(text), " "))
}

func age(since metav1.Time, now time.Time) string {
	// The server's clock may be ahead of this one.
	return duration.HumanDuration(max(0, now.Sub(since.Time)))
}

func starts(expected v1alpha1.ExpectedStart, now time.Time) string {
	switch {
	case expected.Likely != nil && expected.Likely.After(now):
		return "in " + duration.HumanDuration(expected.Likely.Sub(now))
	case expected.Latest != nil && expected.Latest.After(now):
		return "within " + duration.HumanDuration(expected.Latest.Sub(now))
	case expected.Likely != nil || expected.Latest != nil:
		return "soon"
	default:
		return blank
	}
}

func few(names []string) string {
	const most = 3
	if len(names) > most {
		return fmt.Sprintf("%s and %d more", strings.Join(names[:most], ", "), len(names)-most)
	}
	return cmp.Or(strings.Join(names, ", "), blank)
}

func bound(quantity *resource.Quantity) string {
	if quantity == nil {
		return blank
	}
	return quantity.String()
}

func more(n int) string {
	if n == 0 {
		return ""
	}
	return fmt.Sprintf("... and %d more; --limit=0 lists all\n", n)
}
