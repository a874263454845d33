package replay

import (
	"encoding/xml"
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/gpugate/gpugate/admission/internal/simulate"
)

// The chart's measures, in pixels.
const (
	plotLeft    = 70
	plotWidth   = 800
	plotHeight  = 180
	usedTop     = 70
	waitingTop  = usedTop + plotHeight + 70
	chartWidth  = plotLeft + plotWidth + 30
	chartHeight = waitingTop + plotHeight + 55
)

// Chart returns an SVG of the GPUs in use and waiting over time. They have a plot
// each, since a backlog can be many times the cluster.
func Chart(title string, timeline []simulate.Sample) []byte {
	c := chart{seconds: max(1, timeline[len(timeline)-1].Seconds-timeline[0].Seconds)}
	c.printf(`<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 %d %d" font-family="sans-serif" font-size="13">`, chartWidth, chartHeight)
	c.printf(`<rect width="%d" height="%d" fill="white"/>`, chartWidth, chartHeight)
	c.printf(`<text x="%d" y="26" font-size="16" font-weight="bold">%s</text>`, plotLeft, escape(title))

	usable := c.means(timeline, func(s simulate.Counts) int { return s.GPUs })
	used := c.means(timeline, func(s simulate.Counts) int { return s.UsedGPUs })
	waiting := c.means(timeline, func(s simulate.Counts) int { return s.WaitingGPUs })
	c.plot(usedTop, "GPUs in use (blue), of those usable (gray)", area{usable, "#d9d9d9"}, area{used, "#2b6cb0"})
	c.plot(waitingTop, "GPUs that waiting jobs ask for", area{waiting, "#dd6b20"})
	unit, _ := c.timeUnit()
	c.printf(`<text x="%d" y="%d" text-anchor="middle">%s since the first job was submitted</text>`, plotLeft+plotWidth/2, chartHeight-12, unit)
	c.printf(`</svg>`)
	return []byte(c.svg.String())
}

type chart struct {
	svg     strings.Builder
	seconds float64
}

// area has one value for each column of pixels.
type area struct {
	values []float64
	color  string
}

func (c *chart) printf(format string, args ...any) { fmt.Fprintf(&c.svg, format+"\n", args...) }

func escape(text string) string {
	var escaped strings.Builder
	_ = xml.EscapeText(&escaped, []byte(text)) // A strings.Builder does not fail.
	return escaped.String()
}

// means averages a count over the time of each column of pixels, so that the file's size does not grow with the trace.
func (c *chart) means(timeline []simulate.Sample, count func(simulate.Counts) int) []float64 {
	values := make([]float64, plotWidth)
	position := func(i int) float64 { return (timeline[i].Seconds - timeline[0].Seconds) / c.seconds * plotWidth }
	for i := range len(timeline) - 1 {
		from, to := position(i), position(i+1)
		for x := int(from); x < plotWidth && float64(x) < to; x++ {
			values[x] += float64(count(timeline[i].Counts)) * (min(to, float64(x+1)) - max(from, float64(x)))
		}
	}
	return values
}

// plot draws areas over each other. The first is the highest.
func (c *chart) plot(top int, caption string, areas ...area) {
	highest := max(1, math.Round(slices.Max(areas[0].values)*1e3)/1e3)
	step := max(1, tickStep(highest/4))
	ceiling := math.Ceil(highest/step) * step
	y := func(value float64) float64 { return float64(top) + plotHeight*(1-value/ceiling) }

	c.printf(`<text x="%d" y="%d">%s</text>`, plotLeft, top-12, caption)
	for _, a := range areas {
		var path strings.Builder
		for _, value := range a.values {
			fmt.Fprintf(&path, "V%.1fh1", y(value))
		}
		c.printf(`<path d="M%d %.1f%sV%.1fZ" fill="%s"/>`, plotLeft, y(0), path.String(), y(0), a.color)
	}
	for value := 0.0; value <= ceiling; value += step {
		c.printf(`<path d="M%d %.1fh%d" stroke="black" stroke-opacity="0.15"/>`, plotLeft, y(value), plotWidth)
		c.printf(`<text x="%d" y="%.1f" text-anchor="end">%.0f</text>`, plotLeft-8, y(value)+4, value)
	}

	_, unit := c.timeUnit()
	length := c.seconds / unit
	for tick := 0.0; tick <= length; tick += max(1, tickStep(length/10)) {
		x := plotLeft + tick/length*plotWidth
		c.printf(`<path d="M%.1f %.1fv5" stroke="black"/>`, x, y(0))
		c.printf(`<text x="%.1f" y="%.1f" text-anchor="middle">%.0f</text>`, x, y(0)+20, tick)
	}
}

func (c *chart) timeUnit() (name string, seconds float64) {
	switch {
	case c.seconds >= 4*day:
		return "Days", day
	case c.seconds >= 4*hour:
		return "Hours", hour
	case c.seconds >= 4*minute:
		return "Minutes", minute
	default:
		return "Seconds", 1
	}
}

// tickStep rounds up to 1, 2 or 5 times a power of ten.
func tickStep(least float64) float64 {
	power := math.Pow(10, math.Floor(math.Log10(least)))
	for _, factor := range []float64{1, 2, 5} {
		if factor*power >= least {
			return factor * power
		}
	}
	return 10 * power
}
