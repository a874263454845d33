package jobs

import (
	"errors"
	"fmt"
	"reflect"
	"sync"

	"github.com/google/cel-go/cel"
	"github.com/google/cel-go/ext"
	"google.golang.org/protobuf/types/known/structpb"
)

// costLimit keeps one huge job from stalling the watch of its kind.
const costLimit = 1_000_000

var environment = sync.OnceValues(func() (*cel.Env, error) {
	return cel.NewEnv(
		cel.Variable("job", cel.DynType),
		cel.Variable("item", cel.DynType),
		cel.Variable("name", cel.StringType),
		cel.Variable("templates", cel.ListType(cel.DynType)),
		cel.Variable("conditions", cel.ListType(cel.StringType)),
		cel.OptionalTypes(), ext.Math(), ext.Strings(), ext.Bindings(), ext.Lists(), ext.TwoVarComprehensions(),
	)
})

// expression is a compiled field of a Kind. It is nil if the field is empty.
type expression struct {
	field   string
	program cel.Program
}

// compiler gathers the errors of many expressions.
type compiler struct{ errs []error }

func (c *compiler) compile(field, source string, want *cel.Type) *expression {
	if source == "" {
		return nil
	}
	program, err := newProgram(source, want)
	if err != nil {
		c.errs = append(c.errs, fmt.Errorf("%s: %w", field, err))
	}
	return &expression{field: field, program: program}
}

func newProgram(source string, want *cel.Type) (cel.Program, error) {
	env, err := environment()
	if err != nil {
		return nil, err
	}
	ast, issues := env.Compile(source)
	if err := issues.Err(); err != nil {
		return nil, err
	}
	if got := ast.OutputType(); got.Kind() != cel.DynKind && got.Kind() != want.Kind() {
		return nil, fmt.Errorf("yields %s, not %s", got, want)
	}
	return env.Program(ast, cel.CostLimit(costLimit))
}

// scope holds the variables of some expressions, and the first of their errors.
type scope struct {
	variables map[string]any
	err       error
}

func newScope(job map[string]any) *scope {
	holding := []string{}
	conditions, _ := lookUp(job, "status.conditions").([]any)
	for _, condition := range conditions {
		if name, ok := lookUp(condition, "type").(string); ok && lookUp(condition, "status") == "True" {
			holding = append(holding, name)
		}
	}
	return &scope{variables: map[string]any{"job": job, "conditions": holding}}
}

// evaluate returns the expression's value, or fallback if there is none.
func evaluate[T any](s *scope, e *expression, fallback T) T {
	if e == nil || s.err != nil {
		return fallback
	}
	result, _, err := e.program.Eval(s.variables)
	if err == nil {
		var native any
		if native, err = result.ConvertToNative(reflect.TypeFor[T]()); err == nil {
			if value, ok := native.(T); ok {
				return value
			}
			err = errors.New("the result has the wrong type")
		}
	}
	s.err = fmt.Errorf("evaluating %s: %w", e.field, err)
	return fallback
}

// evaluateJSON is evaluate for nested maps and lists.
func evaluateJSON(s *scope, e *expression) any {
	return evaluate(s, e, structpb.NewNullValue()).AsInterface()
}
