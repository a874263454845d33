package placement

import (
	"context"
	"fmt"
	"strings"

	resourcev1 "k8s.io/api/resource/v1"
	"k8s.io/dynamic-resource-allocation/cel"
	"k8s.io/dynamic-resource-allocation/structured"
	"k8s.io/utils/ptr"
)

// selector is a list of CEL expressions that a device must all match.
type selector struct {
	expressions []string
	digest      digest
}

func newSelector(selectors []resourcev1.DeviceSelector) selector {
	var s selector
	for _, entry := range selectors {
		if entry.CEL != nil {
			s.expressions = append(s.expressions, entry.CEL.Expression)
			s.digest = s.digest.and(digestOf(entry.CEL.Expression))
		}
	}
	return s
}

func (a *allocator) compiles(selectors []resourcev1.DeviceSelector) error {
	for i, entry := range selectors {
		if entry.CEL == nil {
			return fmt.Errorf("selector %d has no CEL expression", i)
		}
		if err := a.programs.GetOrCompile(entry.CEL.Expression).Error; err != nil {
			// Further lines draw the expression and a caret under it.
			detail, _, _ := strings.Cut(err.Detail, "\n")
			return fmt.Errorf("selector %d: CEL %s", i, detail)
		}
	}
	return nil
}

func celFeatures(features structured.Features) cel.Features {
	return cel.Features{EnableConsumableCapacity: features.ConsumableCapacity, EnableListTypeAttributes: features.ListTypeAttributes}
}

// simpleCost is the most that CEL may estimate for an expression that counts as expressionSteps.
const simpleCost = 200

// isSimple reports whether the selector is quick on any device.
func (a *allocator) isSimple(s selector) bool {
	for _, expression := range s.expressions {
		key := digestOf(expression)
		simple, known := a.simple.get(key)
		if !known {
			// The cache of programs compiles without an estimate.
			simple = cel.GetCompiler(celFeatures(a.features)).CompileCELExpression(expression, cel.Options{}).MaxCost <= simpleCost
			a.simple.put(key, simple)
		}
		if !simple {
			return false
		}
	}
	return true
}

// matches is a selector's answer for the devices of a pool.
type matches struct {
	// possible is by device, and nil if none is. A device on which the selector
	// failed is possible, so that it is the allocator that reports the failure.
	possible []bool
	matched  int
	err      error // the first failure
	// cost is the steps that the evaluations took beyond those of simple ones.
	cost     int
	timedOut bool
}

var (
	noMatches    = &matches{}
	notEvaluated = &matches{timedOut: true, err: context.DeadlineExceeded}
)

func (m *matches) allows(device int) bool {
	return m.timedOut || m.possible != nil && m.possible[device]
}

// match evaluates the selector on every device of the pool, and remembers the answer.
func (a *allocator) match(b *budget, s selector, p *pool) *matches {
	key := s.digest.and(p.digest)
	found, ok := a.matches.get(key)
	if ok {
		return found
	}
	if !b.allowsCall() {
		return notEvaluated
	}
	inTime := withDeadline(b.ctx, func(ctx context.Context) { found = a.evaluate(ctx, s, p) })
	if b.ctx.Err() != nil {
		return notEvaluated
	}
	b.spend(len(p.devices)*len(s.expressions)*expressionSteps + found.cost)
	if !inTime || found.cost > mostSteps {
		found = &matches{timedOut: true, err: context.DeadlineExceeded, cost: mostSteps + 1}
	}
	a.matches.put(key, found)
	return found
}

func (a *allocator) evaluate(ctx context.Context, s selector, p *pool) *matches {
	found := &matches{possible: make([]bool, len(p.devices))}
	for i, device := range p.devices {
		if ctx.Err() != nil || found.cost > mostSteps {
			break
		}
		matched, cost, err := a.evaluateOne(ctx, s, p.id.driver, device)
		found.cost += cost
		if err != nil && found.err == nil {
			found.err = fmt.Errorf("CEL selector fails on device %s/%s/%s: %w", p.id.driver, p.id.name, device.Name, err)
		}
		if matched {
			found.matched++
		}
		found.possible[i] = matched || err != nil
	}
	if found.matched == 0 && found.err == nil && found.cost == 0 {
		return noMatches
	}
	return found
}

func (a *allocator) evaluateOne(ctx context.Context, s selector, driver string, device *resourcev1.Device) (matched bool, cost int, err error) {
	input := cel.Device{Driver: driver, AllowMultipleAllocations: device.AllowMultipleAllocations, Attributes: device.Attributes, Capacity: device.Capacity}
	for _, expression := range s.expressions {
		program := a.programs.GetOrCompile(expression)
		if program.Error != nil {
			return false, cost, program.Error
		}
		matched, details, err := program.DeviceMatches(ctx, input)
		if actual := ptr.Deref(details.ActualCost(), 0); actual > simpleCost {
			cost += int(min(actual, resourcev1.CELSelectorExpressionMaxCost) / celCostPerStep)
		}
		if err != nil || !matched || cost > mostSteps {
			return false, cost, err
		}
	}
	return true, cost, nil
}
