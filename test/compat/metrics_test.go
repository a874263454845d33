package compat

import (
	"go/ast"
	"go/parser"
	"go/token"
	"io/fs"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
)

var declaresMetric = regexp.MustCompile(`^New(Desc|(Counter|Gauge|Histogram|Summary)(Vec|Func)?)$`)

// metrics reads the source, since a running program shows a metric only once it has a value.
func metrics(t *testing.T) []string {
	var facts []string
	check(t, filepath.WalkDir(root, func(path string, _ fs.DirEntry, err error) error {
		if err != nil || !strings.HasSuffix(path, ".go") || strings.HasSuffix(path, "_test.go") {
			return err
		}
		file, err := parser.ParseFile(token.NewFileSet(), path, nil, parser.SkipObjectResolution)
		if err == nil {
			facts = append(facts, metricsOf(file)...)
		}
		return err
	}))
	return facts
}

// metricsOf takes a declaration's first text for the name, and its list of texts for the labels.
func metricsOf(file *ast.File) []string {
	var facts []string
	var prefix string
	for node := range ast.Preorder(file) {
		call, ok := node.(*ast.CallExpr)
		if !ok {
			continue
		}
		function, ok := call.Fun.(*ast.SelectorExpr)
		if !ok {
			continue
		}
		switch all := texts(call); {
		case len(all) == 0:
		case function.Sel.Name == "WrapRegistererWithPrefix":
			prefix = all[0]
		case declaresMetric.MatchString(function.Sel.Name):
			facts = append(facts, prefix+all[0])
			for _, arg := range call.Args[1:] {
				if labels, ok := arg.(*ast.CompositeLit); ok {
					for _, label := range texts(labels) {
						facts = append(facts, prefix+all[0]+" by "+label)
					}
				}
			}
		}
	}
	return facts
}

func texts(tree ast.Node) []string {
	var all []string
	for node := range ast.Preorder(tree) {
		if literal, ok := node.(*ast.BasicLit); ok && literal.Kind == token.STRING {
			all = append(all, strings.Trim(literal.Value, "\"`"))
		}
	}
	return all
}
