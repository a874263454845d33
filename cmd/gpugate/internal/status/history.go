package status

import (
	"context"
	"time"

	"github.com/gpugate/gpugate/api/v1alpha1"
	"github.com/gpugate/gpugate/internal/accounting"
)

const historyDays = 14

// Day is how the GPUs spent one day in UTC.
type Day struct {
	Date string     `json:"date"`
	Uses []HoursUse `json:"uses"`
}

// HoursUse is the time that GPUs spent in one state. Only the state Used has a queue.
type HoursUse struct {
	State    v1alpha1.GPUState `json:"state"`
	Queue    string            `json:"queue,omitempty"`
	GPUHours float64           `json:"gpuHours"`
}

// History returns the last two weeks, oldest day first. It may run alongside any other method.
func (s *Source) History(ctx context.Context, now time.Time) ([]Day, error) {
	var records v1alpha1.UsageRecordList
	if err := s.client.List(ctx, &records); err != nil {
		return nil, err
	}
	return historyOf(accounting.Entries(records.Items, now), now), nil
}

func historyOf(entries []accounting.Entry, now time.Time) []Day {
	byDate := map[string][]HoursUse{}
	for _, entry := range accounting.Sum(entries, func(entry *accounting.Entry) {
		entry.Namespace = ""
		entry.Pool = ""
		if entry.State != v1alpha1.GPUUsed {
			entry.Queue = ""
		}
	}) {
		// What was preempted is a part of what was used.
		if entry.State != v1alpha1.GPUPreempted {
			byDate[entry.Day] = append(byDate[entry.Day], HoursUse{entry.State, entry.Queue, entry.GPUHours})
		}
	}
	days := make([]Day, historyDays)
	for i := range days {
		date := now.UTC().AddDate(0, 0, i+1-historyDays).Format(time.DateOnly)
		days[i] = Day{Date: date, Uses: append([]HoursUse{}, byDate[date]...)}
	}
	return days
}
