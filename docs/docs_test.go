// Package docs has the tests that keep the manual complete and true.
package docs

import (
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"ipoib-agent/internal/test/lab"
)

func matches(pattern, text string) (found []string) {
	for _, match := range regexp.MustCompile(pattern).FindAllStringSubmatch(text, -1) {
		found = append(found, match[1])
	}
	return found
}

// find returns the first group of each match. There must be one, or a pattern
// that the source has outgrown would pass in silence.
func find(t *testing.T, pattern, text string) []string {
	t.Helper()
	found := matches(pattern, text)
	if found == nil {
		t.Fatalf("nothing matches %s", pattern)
	}
	return found
}

func pages() []string {
	all, _ := filepath.Glob("*.md") // it fails only on a bad pattern
	return append(all, "../README.md", "../CHANGELOG.md")
}

func read(t *testing.T, paths ...string) string {
	t.Helper()
	var text strings.Builder
	for _, path := range paths {
		text.WriteString(lab.ReadFile(t, path))
	}
	return text.String()
}

// blocks returns the examples of one language.
func blocks(t *testing.T, language, text string) []string {
	t.Helper()
	return find(t, "(?s)```"+language+"\n(.*?)```", text)
}

func wantHeading(t *testing.T, page, anchor string) {
	t.Helper()
	plain := strings.NewReplacer(" ", "-", ",", "", "'", "", ":", "", "?", "", "`", "", "/", "")
	if !slices.ContainsFunc(find(t, `(?m)^#+ (.*)`, read(t, page)), func(heading string) bool {
		return anchor == strings.ToLower(plain.Replace(heading))
	}) {
		t.Errorf("%s has no heading for #%s", page, anchor)
	}
}

func TestLinksLeadSomewhere(t *testing.T) {
	linked := map[string]bool{"README.md": true}
	for _, page := range pages() {
		for _, link := range matches(`\]\(([^)]+)\)`, read(t, page)) {
			file, anchor, _ := strings.Cut(link, "#")
			if file == "" {
				file = filepath.Base(page)
			}
			path := filepath.Join(filepath.Dir(page), file)
			if _, err := os.Stat(path); err != nil {
				t.Errorf("%s has a link to nothing: %v", page, err)
			} else if anchor != "" {
				wantHeading(t, path, anchor)
			}
			if page == "../README.md" {
				linked[filepath.Base(path)] = true
			}
		}
	}
	for _, page := range pages() {
		if !linked[filepath.Base(page)] {
			t.Errorf("the README does not lead to %s", page)
		}
	}
}

func TestEveryAlertHasItsRunbook(t *testing.T) {
	rules := read(t, "../deploy/prometheus/rules.yml")
	if alerts, urls := strings.Count(rules, "- alert:"), strings.Count(rules, "runbook_url:"); alerts != urls {
		t.Errorf("%d alerts have %d runbooks", alerts, urls)
	}
	runbooks := find(t, `runbook_url: .*/usr/share/doc/ipoib-agent/([^"']+)`, rules)
	for _, runbook := range runbooks {
		page, anchor, _ := strings.Cut(runbook, "#")
		if !strings.HasPrefix(anchor, "{{") { // each reason and each warning has a heading
			wantHeading(t, page, anchor)
		}
	}
}

func TestNamedSourceFilesExist(t *testing.T) {
	for _, path := range find(t, "[` ](?:\\./)?((?:agent|cmd|config|deploy|internal|mcast|sa)/[\\w./-]+)", read(t, pages()...)) {
		if found, _ := filepath.Glob("../" + path); found == nil && !strings.HasSuffix(path, "/...") {
			t.Errorf("%s does not exist", path)
		}
	}
}

func TestTheChangeLogBeginsWithThisVersion(t *testing.T) {
	newest := find(t, `(?m)^## (.*)`, read(t, "../CHANGELOG.md"))[0]
	if shown := output(t, "version"); shown != "ipoib-agent version "+newest+"\n" {
		t.Errorf("the change log begins with %s, but the program says %q", newest, shown)
	}
}
