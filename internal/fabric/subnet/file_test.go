package subnet

import (
	"bytes"
	"encoding/json"
	"os"
	"path/filepath"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
)

// format1 was saved on a real OpenSM, with its key. Every later release must read it whole.
func format1(tb testing.TB) string {
	content, err := os.ReadFile("testdata/format1.json")
	if err != nil {
		tb.Fatal(err)
	}
	return string(content)
}

func mustLoad(t *testing.T, content string) *Snapshot {
	t.Helper()
	s, err := Load("saved", strings.NewReader(content))
	if err != nil {
		t.Fatal(err)
	}
	return s
}

func TestFormat1LosesNothing(t *testing.T) {
	path := filepath.Join(t.TempDir(), "saved")
	if err := mustLoad(t, format1(t)).Save(path, "test"); err != nil {
		t.Fatal(err)
	}
	again, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	var was, is struct{ Snapshot any }
	if json.Unmarshal([]byte(format1(t)), &was) != nil || json.Unmarshal(again, &is) != nil {
		t.Fatal("not JSON")
	}
	if diff := cmp.Diff(was, is); diff != "" {
		t.Error(diff)
	}
}

func TestFileSurvivesAnEditor(t *testing.T) {
	var compact bytes.Buffer
	if err := json.Compact(&compact, []byte(format1(t))); err != nil {
		t.Fatal(err)
	}
	for _, content := range []string{compact.String(), "\ufeff\n" + strings.ReplaceAll(format1(t), "\n", "\r\n")} {
		if diff := cmp.Diff(mustLoad(t, format1(t)), mustLoad(t, content)); diff != "" {
			t.Error(diff)
		}
	}
}

func withoutChecksum(content string) string {
	return regexp.MustCompile(`"crc32": \d+,`).ReplaceAllString(content, "")
}

func TestBadFileIsNamedAsThat(t *testing.T) {
	good := format1(t)
	edited := func(from, to string) string { return strings.Replace(withoutChecksum(good), from, to, 1) }
	for _, c := range [][2]string{
		{"", "saved is cut short"},
		{good[:len(good)/2], "saved is cut short"},
		{good[:len(good)-3], "saved is cut short"},
		{strings.Replace(good, `"joined": "yes"`, `"joined": "no"`, 1), "its checksum is wrong"},
		{strings.Replace(good, `"ports"`, "\x00", 1), "saved is damaged at byte"},
		{good + good, "saved is damaged at byte"},
		{`{"format": "ipoib-agent fabric", "version": 2, "crc32": "other", "snapshot": 7}`, "format 2, from a newer ipoib-agent"},
		{`{"format": "ipoib-agent fabric", "version": 1}`, "it has no snapshot"},
		{`{"summary": "OK", "partitions": []}`, "is not a file from `ipoib-agent fabric --save`"},
		{"Switch 36", "is not a file from"},
		{edited(`"joined": "yes"`, `"joined": "maybe"`), "makes no sense"},
		{edited(`"ports": [`, `"ports": [null,`), "a part of it is missing"},
		{edited(`"cables": [`, `"cables": [{},`), "a cable with no end"},
		{edited(`"partitions": [`, `"foreign_partitions": [null], "partitions": [`), "a part of it is missing"},
		{edited(`"partitions": [`, `"foreign_partitions": [{"pkey": 65535}], "partitions": [`), "partition 0xffff twice"},
		{edited(`"members": [`, `"other": [`), "a part of partition 0xffff is missing"},
	} {
		if _, err := Load("saved", strings.NewReader(c[0])); err == nil || !strings.Contains(err.Error(), c[1]) {
			t.Errorf("got %v, want %q", err, c[1])
		}
	}

	huge, err := os.Create(filepath.Join(t.TempDir(), "huge"))
	if err != nil || huge.Truncate(Format.LimitMiB<<20+1) != nil {
		t.Fatal(err)
	}
	defer huge.Close()
	if _, err := Load("saved", huge); err == nil || !strings.Contains(err.Error(), "limit of 256 MiB") {
		t.Errorf("got %v", err)
	}
}

func TestNoTextOfAFileReachesATerminal(t *testing.T) {
	texts := regexp.MustCompile(`("(node|device|state|link|possible_link)": ")`)
	s := mustLoad(t, texts.ReplaceAllString(withoutChecksum(format1(t)), `$1\u001b`))
	if b, _ := json.Marshal(s); regexp.MustCompile(`[^\\]\\u001b`).Match(b) || !strings.Contains(s.Ports[0].Node, `\x1b`) {
		t.Errorf("got %s", b)
	}
}

func TestAPartitionWithoutAGroupNeedsNoMembers(t *testing.T) {
	s := mustLoad(t, format1(t))
	s.Partitions[1] = &Partition{PKey: s.Partitions[1].PKey, NoGroup: true}
	path := filepath.Join(t.TempDir(), "saved")
	if err := s.Save(path, "test"); err != nil {
		t.Fatal(err)
	}
	content, _ := os.ReadFile(path)
	if diff := cmp.Diff(s, mustLoad(t, string(content))); diff != "" {
		t.Error(diff)
	}
}

// A list that the format does not name would have the small limit of MaxItems, and a
// string that is not cleaned could reach a terminal. So each new field is tried here.
func TestEveryListHasALimitAndEveryStringIsCleaned(t *testing.T) {
	short := []string{"uses_ip", "elsewhere"}
	var fill func(name string, v reflect.Value)
	fill = func(name string, v reflect.Value) {
		switch v.Kind() {
		case reflect.String:
			v.SetString("\x1b")
		case reflect.Pointer:
			v.Set(reflect.New(v.Type().Elem()))
			fill(name, v.Elem())
		case reflect.Slice:
			if Format.Lists[name] == 0 && !slices.Contains(short, name) {
				t.Errorf("the list %q has no limit of its own", name)
			}
			v.Set(reflect.MakeSlice(v.Type(), 1, 1))
			fill(name, v.Index(0))
		case reflect.Struct:
			for field, value := range v.Fields() {
				name, _, _ := strings.Cut(field.Tag.Get("json"), ",")
				if field.IsExported() && name != "-" && field.Type != reflect.TypeFor[Link]() { // a Link cleans itself
					fill(name, value)
				}
			}
		}
	}
	s := new(Snapshot)
	fill("", reflect.ValueOf(s).Elem())
	if err := s.cleanTexts(); err != nil {
		t.Fatal(err)
	}
	if b, err := json.Marshal(s); err != nil || bytes.Contains(b, []byte(`\u001b`)) {
		t.Errorf("got %s, %v", b, err)
	}
}
