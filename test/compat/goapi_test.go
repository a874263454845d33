package compat

import (
	"fmt"
	"go/importer"
	"go/token"
	"go/types"
	"io"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"
)

const module = "github.com/gpugate/gpugate/"

// goAPI reads the compiler's export data, which the build cache already has.
func goAPI(t *testing.T) []string {
	public := slices.DeleteFunc(goList(t, "-f", `{{if and .GoFiles (ne .Name "main")}}{{.ImportPath}}{{end}}`, module+"..."), isInternal)
	exports := goList(t, append([]string{"-export", "-f", "{{.Export}}"}, public...)...)
	loader := importer.ForCompiler(token.NewFileSet(), "gc", func(path string) (io.ReadCloser, error) {
		return os.Open(exports[slices.Index(public, path)])
	})
	var facts []string
	for _, path := range public {
		pkg, err := loader.Import(path)
		check(t, err)
		for _, name := range pkg.Scope().Names() {
			if token.IsExported(name) {
				facts = append(facts, describe(strings.TrimPrefix(path, module)+"."+name, pkg.Scope().Lookup(name))...)
			}
		}
	}
	return facts
}

func goList(t *testing.T, args ...string) []string {
	command := exec.CommandContext(t.Context(), "go", append([]string{"list"}, args...)...)
	command.Stderr = t.Output()
	out, err := command.Output()
	check(t, err)
	return strings.FieldsFunc(string(out), func(r rune) bool { return r == '\n' })
}

func isInternal(path string) bool { return strings.Contains(path+"/", "/internal/") }

func describe(name string, object types.Object) []string {
	switch object := object.(type) {
	case *types.Const:
		return []string{fmt.Sprintf("%s const %s = %s", name, typeName(object.Type()), object.Val().ExactString())}
	case *types.TypeName:
		return describeType(name, object.Type())
	default:
		return []string{name + " " + typeName(object.Type())}
	}
}

func describeType(name string, typ types.Type) []string {
	var facts []string
	if fields, ok := typ.Underlying().(*types.Struct); ok {
		facts = append(facts, name+" type struct")
		for field := range fields.Fields() {
			if field.Exported() {
				facts = append(facts, name+"."+field.Name()+" "+typeName(field.Type()))
			}
		}
	} else {
		// An interface is one fact, since a new method breaks those who implement it.
		facts = append(facts, name+" type "+typeName(typ.Underlying()))
	}
	for method := range types.NewMethodSet(types.NewPointer(typ)).Methods() {
		// Promoted methods come with the embedded field.
		if method.Obj().Exported() && len(method.Index()) == 1 {
			facts = append(facts, name+"."+method.Obj().Name()+" "+typeName(method.Type()))
		}
	}
	return facts
}

// typeName leaves out what may change: the names of parameters, and where an internal type lives.
func typeName(typ types.Type) string {
	if f, ok := typ.(*types.Signature); ok {
		typ = types.NewSignatureType(nil, nil, nil, unnamed(f.Params()), unnamed(f.Results()), f.Variadic())
	}
	return types.TypeString(typ, func(pkg *types.Package) string {
		if isInternal(pkg.Path()) {
			return "internal"
		}
		return strings.TrimPrefix(pkg.Path(), module)
	})
}

func unnamed(tuple *types.Tuple) *types.Tuple {
	var params []*types.Var
	for param := range tuple.Variables() {
		params = append(params, types.NewParam(token.NoPos, nil, "", param.Type()))
	}
	return types.NewTuple(params...)
}
