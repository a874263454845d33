package accounting_test

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"pgregory.net/rapid"

	"github.com/gpugate/gpugate/api/v1alpha1"
	"github.com/gpugate/gpugate/internal/accounting"
)

var noon = time.Date(2030, 1, 1, 12, 0, 0, 0, time.UTC)

// store keeps records as the API server does.
type store map[string]v1alpha1.UsageRecord

func (s store) advance(m *accounting.Meter, to time.Time) {
	m.Advance(to)
	for _, record := range m.TakeRecords() {
		s[record.Name] = *record
	}
}

func (s store) records() []v1alpha1.UsageRecord { return slices.Collect(maps.Values(s)) }

// hours is by state, queue and pool.
func (s store) hours(now time.Time) map[string]float64 {
	hours := map[string]float64{}
	for _, e := range accounting.Entries(s.records(), now) {
		hours[strings.Join(strings.Fields(fmt.Sprint(e.State, " ", e.Queue, " ", e.Pool)), " ")] += e.GPUHours
	}
	return hours
}

func expect(t interface{ Fatalf(string, ...any) }, got, want map[string]float64) {
	if diff := cmp.Diff(want, got, cmpopts.EquateApprox(0, 1e-5)); diff != "" {
		t.Fatalf("GPU-hours (-want +got):\n%s", diff)
	}
}

func newMeter(gpus int64) *accounting.Meter {
	m := accounting.NewMeter()
	m.SetNode("node", accounting.Node{Pool: "p", MilliGPUs: gpus * 1000, Free: v1alpha1.GPUIdle})
	return m
}

func used(queue string, gpus int64) []accounting.Holding {
	return []accounting.Holding{{State: v1alpha1.GPUUsed, Tenant: accounting.Tenant{Queue: queue, Namespace: queue}, Node: "node", MilliGPUs: gpus * 1000}}
}

func TestTimeIsSplitAtMidnightWithNoWrite(t *testing.T) {
	m, s := newMeter(8), store{}
	m.Start(nil, nil, noon)
	m.Hold("job", used("a", 8))
	end := noon.Add(42 * time.Hour)
	s.advance(m, end)

	days := map[string]float64{}
	for _, entry := range accounting.Entries(s.records(), end) {
		days[entry.Day] += entry.GPUHours
	}
	expect(t, days, map[string]float64{"2030-01-01": 8 * 12, "2030-01-02": 8 * 24, "2030-01-03": 8 * 6})
	if len(s) != 1 || !m.Due().IsZero() {
		t.Errorf("%d records are stored, and another is due at %v", len(s), m.Due())
	}
}

func TestALongRestYieldsOnlyTheDaysThatAreKept(t *testing.T) {
	m := newMeter(8)
	m.Start(nil, nil, noon)
	m.Advance(noon.AddDate(50, 0, 0))
	m.TakeRecords()
	m.DeleteNode("node")
	records := m.TakeRecords()
	if len(records) != 100 || records[0].Status.Rows[0].MilliGPUSeconds != 8000*24*3600 {
		t.Errorf("there are %d records, and the first is %+v", len(records), records[0])
	}
}

// Jobs begin and end while the meter runs, just before it crashes, and while it is down.
func TestCrashesChangeNoTotal(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		const gpus = 1000
		now, s, m := noon, store{}, newMeter(gpus)
		m.Start(nil, nil, now)
		s.advance(m, now.Add(time.Second))
		now = now.Add(time.Second)
		var runs []accounting.Run
		restart := func() {
			m = newMeter(gpus)
			for i, run := range runs {
				if run.To.IsZero() {
					m.Hold(types.UID(fmt.Sprint(i)), run.Holdings)
				}
			}
			m.Start(accounting.Latest(s.records(), now), runs, now)
		}
		isDown := false
		for range 40 {
			switch action := rapid.IntRange(0, 5).Draw(t, "action"); {
			case action == 0:
				runs = append(runs, accounting.Run{From: now, Holdings: used(rapid.SampledFrom([]string{"a", "b"}).Draw(t, "queue"), 3)})
				m.Hold(types.UID(fmt.Sprint(len(runs)-1)), runs[len(runs)-1].Holdings)
			case action == 1:
				if i := slices.IndexFunc(runs, func(r accounting.Run) bool { return r.To.IsZero() }); i >= 0 {
					runs[i].To = now
					m.Hold(types.UID(fmt.Sprint(i)), nil)
				}
			case action == 2 && isDown:
				restart()
				isDown = false
			case action == 2:
				isDown = true
			default:
				now = now.Add(rapid.SampledFrom([]time.Duration{time.Second, time.Hour, 30 * time.Hour}).Draw(t, "pause"))
				if !isDown {
					s.advance(m, now)
				}
			}
		}
		restart()
		now = now.Add(time.Second)
		s.advance(m, now)

		want := map[string]float64{"Idle p": gpus * now.Sub(noon).Hours()}
		for _, run := range runs {
			if run.To.IsZero() {
				run.To = now
			}
			if hours := 3 * run.To.Sub(run.From).Hours(); hours > 0 {
				want["Used "+run.Holdings[0].Queue+" p"] += hours
				want["Idle p"] -= hours
			}
		}
		expect(t, s.hours(now), want)
	})
}

func TestARunEndsInItsPoolAfterItsNodeIsGone(t *testing.T) {
	m, s := newMeter(8), store{}
	m.Start(nil, nil, noon)
	m.Hold("job", used("a", 8))
	s.advance(m, noon.Add(time.Second))

	now := noon.Add(3 * time.Hour)
	m = accounting.NewMeter()
	m.Start(accounting.Latest(s.records(), now), []accounting.Run{{Holdings: used("a", 8), From: noon, To: noon.Add(time.Hour)}}, now)
	s.advance(m, now.Add(time.Hour))
	expect(t, s.hours(now.Add(time.Hour)), map[string]float64{"Used a p": 8, "Idle p": 16})
}

func TestANodesGPUsAreEachInOneState(t *testing.T) {
	m, s := accounting.NewMeter(), store{}
	m.Start(nil, nil, noon)
	m.SetNode("node", accounting.Node{MilliGPUs: 8000, Failed: 1000, Free: v1alpha1.GPUIdle})
	shared := used("a", 2)
	shared[0].Claim = "shared"
	m.Hold("first", shared)
	m.Hold("second", shared)
	m.Hold("first", nil)
	kept := used("b", 8)
	kept[0].State = v1alpha1.GPUKept
	m.Hold("kept", kept)
	s.advance(m, noon.Add(time.Hour))
	m.Hold("second", nil)
	m.Hold("kept", nil)
	s.advance(m, noon.Add(2*time.Hour))
	expect(t, s.hours(noon.Add(2*time.Hour)), map[string]float64{"Used a": 2, "Kept b": 5, "Broken": 2, "Idle": 7})
}

func TestARecordStaysSmallAndKeepsItsSum(t *testing.T) {
	for name, queues := range map[string]int{"many namespaces": 10, "many queues": 5000} {
		t.Run(name, func(t *testing.T) {
			m, s := accounting.NewMeter(), store{}
			m.Start(nil, nil, noon)
			for i := range 5000 {
				holdings := used(fmt.Sprintf("%063d", i%queues), 1)
				holdings[0].Namespace = fmt.Sprintf("%063d", i)
				holdings[0].Node = fmt.Sprint(i)
				m.SetNode(holdings[0].Node, accounting.Node{Pool: strings.Repeat("p", 253), MilliGPUs: 1000, Free: v1alpha1.GPUIdle})
				m.Hold(types.UID(fmt.Sprint(i)), holdings)
			}
			s.advance(m, noon.Add(time.Second))
			record := s["2030-01-01"]
			if data, _ := json.Marshal(record); len(record.Status.Rows) > 2048 || len(data) > 1<<20 {
				t.Errorf("the record has %d rows and %d bytes", len(record.Status.Rows), len(data))
			}
			total := accounting.Sum(accounting.Entries(s.records(), noon.Add(time.Hour)), func(e *accounting.Entry) { *e = accounting.Entry{} })
			expect(t, map[string]float64{"all": total[0].GPUHours}, map[string]float64{"all": 5000})
		})
	}
}

func TestARecordFromTheFutureIsNotContinued(t *testing.T) {
	record := func(name string, through time.Time) v1alpha1.UsageRecord {
		return v1alpha1.UsageRecord{ObjectMeta: metav1.ObjectMeta{Name: name}, Status: v1alpha1.UsageRecordStatus{Through: metav1.NewTime(through)}}
	}
	records := []v1alpha1.UsageRecord{record("2030-01-01", noon), record("2031-01-01", noon.AddDate(1, 0, 0)), record("2030-99-99", noon)}
	if got := accounting.Latest(records, noon).Name; got != "2030-01-01" {
		t.Errorf("the latest is %s", got)
	}
}

func TestCountersBeginAtZeroAndNeverFall(t *testing.T) {
	m, s := newMeter(8), store{}
	m.Start(nil, nil, noon)
	m.Hold("job", used("a", 8))
	s.advance(m, noon.Add(time.Second))

	// A successor starts three days later, in the evening.
	start := noon.Add(83 * time.Hour)
	m = newMeter(8)
	m.Hold("job", used("a", 8))
	m.Start(accounting.Latest(s.records(), start), nil, start)
	counters := accounting.NewCounters(m.Snapshot())
	account := accounting.Account{State: v1alpha1.GPUUsed, Tenant: accounting.Tenant{Queue: "a", Namespace: "a"}, Pool: "p"}
	end := start.Add(2 * time.Hour)
	got := []float64{counters.Read(start)[account]}
	got = append(got, counters.Read(end.Add(time.Second))[account])

	m.Advance(end)
	m.Hold("job", nil)
	m.Advance(end.Add(time.Second))
	for _, record := range m.TakeRecords() {
		counters.Observe(record)
	}
	got = append(got, counters.Read(end.Add(time.Hour))[account])
	if want := []float64{0, 8 * 7201, 8 * 7201}; !slices.Equal(got, want) {
		t.Errorf("the counter reads %v, want %v", got, want)
	}
}

func TestOnlyGPUsCount(t *testing.T) {
	classes := accounting.Classes{}
	for name, driver := range map[string]string{"h100": "gpu.nvidia.com", "nic": "dra.net"} {
		classes.Set(&resourcev1.DeviceClass{ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: resourcev1.DeviceClassSpec{
			Selectors: []resourcev1.DeviceSelector{{CEL: &resourcev1.CELDeviceSelector{Expression: fmt.Sprintf("device.driver == %q", driver)}}},
		}})
	}
	one := resource.MustParse("1")
	usage := v1alpha1.Usage{
		Resources: corev1.ResourceList{"cpu": one, "amd.com/gpu": one, "nvidia.com/gpumem": resource.MustParse("3000"), "rdma/hca": one},
		Devices:   map[string]resource.Quantity{"h100": resource.MustParse("250m"), "nic": one},
		Claims:    []v1alpha1.ClaimUsage{{Name: "shared", Devices: map[string]resource.Quantity{"gpu.nvidia.com": one}}},
	}
	got := classes.AddPods(nil, accounting.Holding{}, usage, 2)
	if want := []accounting.Holding{{MilliGPUs: 2500}, {MilliGPUs: 1000, Claim: "shared"}}; !slices.Equal(got, want) {
		t.Errorf("two pods hold %+v, want %+v", got, want)
	}
}

func BenchmarkStartAndEndOfAJob(b *testing.B) {
	for _, nodes := range []int{50, 5000} {
		b.Run(fmt.Sprint(nodes, " nodes"), func(b *testing.B) {
			m := newMeter(8)
			for i := range nodes {
				m.SetNode(fmt.Sprint(i), accounting.Node{MilliGPUs: 8000, Free: v1alpha1.GPUIdle})
			}
			m.Start(nil, nil, noon)
			for b.Loop() {
				m.Hold("job", used("a", 1))
				m.Hold("job", nil)
			}
		})
	}
}
