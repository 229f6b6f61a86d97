package docs

import (
	"go/ast"
	"go/importer"
	"go/parser"
	"go/token"
	"go/types"
	"io"
	"os"
	"os/exec"
	"reflect"
	"slices"
	"strings"
	"testing"

	"ipoib-agent/internal/test/lab"
)

// A program finds the types of the command's packages. Reflection would not do, since some are not exported.
type program struct {
	*testing.T
	files    *token.FileSet
	compiled types.Importer
}

func loadProgram(t *testing.T) program {
	list := exec.Command("go", "list", "-deps", "-export", "-f", "{{.ImportPath}} {{.Export}}", "../cmd/ipoib-agent")
	archives := map[string]string{}
	for line := range strings.Lines(lab.Output(t, list)) {
		path, archive, _ := strings.Cut(strings.TrimSpace(line), " ")
		archives[path] = archive
	}
	files := token.NewFileSet()
	open := func(path string) (io.ReadCloser, error) { return os.Open(archives[path]) }
	return program{t, files, importer.ForCompiler(files, "gc", open)}
}

// fieldsOf returns the path of each field in the JSON of a type, such as "groups[].pkey".
func (p program) fieldsOf(dir, name string) []string {
	p.Helper()
	var files []*ast.File
	for _, path := range sourceFiles(dir) {
		file, err := parser.ParseFile(p.files, path, nil, 0)
		if err != nil {
			p.Fatal(err)
		}
		files = append(files, file)
	}
	checker := types.Config{Importer: p.compiled, IgnoreFuncBodies: true}
	pkg, err := checker.Check(dir, p.files, files, nil)
	if err != nil {
		p.Fatal(err)
	}
	object := pkg.Scope().Lookup(name)
	if object == nil {
		p.Fatalf("%s has no type %s", dir, name)
	}
	return jsonFields("", object.Type().Underlying().(*types.Struct))
}

func jsonFields(prefix string, object *types.Struct) []string {
	var paths []string
	for i := range object.NumFields() {
		field := object.Field(i)
		name, _, _ := strings.Cut(reflect.StructTag(object.Tag(i)).Get("json"), ",")
		item, brackets := itemOf(field.Type())
		inner, isObject := item.Underlying().(*types.Struct)
		switch {
		case name == "-":
		case name == "" && field.Embedded() && isObject:
			paths = append(paths, jsonFields(prefix, inner)...)
		case field.Exported():
			if name == "" {
				name = field.Name()
			}
			path := prefix + name + brackets
			paths = append(paths, path)
			if isObject && !isExplainedElsewhere(item) {
				paths = append(paths, jsonFields(path+".", inner)...)
			}
		}
	}
	return paths
}

// itemOf looks through pointers and lists. It returns a pair of brackets for each list.
func itemOf(t types.Type) (item types.Type, brackets string) {
	for {
		switch outer := t.Underlying().(type) {
		case *types.Pointer:
			t = outer.Elem()
		case *types.Slice:
			t = outer.Elem()
			brackets += "[]"
		case *types.Array:
			t = outer.Elem()
			brackets += "[]"
		default:
			return t, brackets
		}
	}
}

// A finding has a section of its own, and a time is written as a string.
func isExplainedElsewhere(t types.Type) bool {
	return slices.Contains([]string{"ipoib-agent/internal/base/finding.Finding", "time.Time"}, t.String())
}

// listedFields returns the paths in the first column of a text's tables. If the head of a table
// names objects, each of those has all its fields. The names after a path are in the same object as that.
func listedFields(t *testing.T, text string) []string {
	t.Helper()
	const quoted = "`([^`]+)`"
	var paths []string
	for _, table := range find(t, `(?m)((?:^\|.*\n)+)`, text+"\n") {
		cells := find(t, `(?m)^\|([^|]*)\|`, table)
		objects := []string{""}
		if named := matches(quoted, cells[0]); named != nil {
			objects = nil
			for _, name := range named {
				objects = append(objects, name+".")
			}
		}
		for _, cell := range cells[2:] {
			names := find(t, quoted, cell)
			within := names[0][:strings.LastIndex(names[0], ".")+1]
			for _, object := range objects {
				if within != "" {
					paths = append(paths, object+strings.TrimSuffix(within, "."))
				}
				for _, name := range names {
					paths = append(paths, object+within+strings.TrimPrefix(name, within))
				}
			}
		}
	}
	return paths
}

func without(names []string, unwanted ...string) []string {
	return slices.DeleteFunc(slices.Clone(names), func(name string) bool { return slices.Contains(unwanted, name) })
}

// Each section of formats.md must have exactly the fields of its own output, each in its place.
func TestJSONFields(t *testing.T) {
	t.Parallel()
	p := loadProgram(t)
	// Only a watcher gives a change a time. It stores some fields of a loss, but never serves them.
	fabric := without(p.fieldsOf("internal/fabric/judge/audit", "Report"), "changes[].time")
	notAdded := append(without(fabric, "changes[]"), "gone[].unwanted", "gone[].pkeys[]", "gone[].whole_table")
	for heading, fields := range map[string][]string{
		"Findings":         p.fieldsOf("internal/base/finding", "Finding"),
		"check and status": p.fieldsOf("agent", "Snapshot"),
		"reach":            p.fieldsOf("internal/fabric/judge/reach", "Report"),
		"reach --among":    p.fieldsOf("internal/fabric/judge/among", "Report"),
		"fabric":           fabric,
		"A watcher's page": without(p.fieldsOf("internal/fabric/watch", "page"), notAdded...),
		"plan":             p.fieldsOf("internal/fabric/judge/plan", "jsonPlan"),
	} {
		t.Run(heading, func(t *testing.T) {
			text := find(t, "(?s)\n### "+heading+"\n(.*?)\n##", read(t, "formats.md"))[0]
			wantSame(t, listedFields(t, text), fields)
		})
	}
}
