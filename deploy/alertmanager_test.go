package deploy_test

import (
	"bytes"
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"

	"ipoib-agent/internal/base/hostlist"
	"ipoib-agent/internal/test/debian"
	"ipoib-agent/internal/test/lab"
)

// A notification is what Alertmanager sends to a receiver.
type notification struct {
	GroupKey string
	Alerts   []alert
}

// String gives each kind of alert with its hosts, as in "NotMember link_down: n[1-3]".
// The prefix IPoIB is left out, and a question mark stands for the severity "warning".
func (n notification) String() string {
	hosts := map[string][]string{}
	for _, a := range n.Alerts {
		words := []string{strings.TrimPrefix(a.Labels["alertname"], "IPoIB")}
		if a.Labels["severity"] != "critical" {
			words[0] += "?"
		}
		for _, label := range []string{"reason", "code", "switch", "expect", "pkey"} {
			words = append(words, strings.Fields(a.Labels[label])...)
		}
		kind := strings.Join(words, " ")
		hosts[kind] = append(hosts[kind], strings.Fields(a.Labels["host"])...)
	}
	var kinds []string
	for _, kind := range slices.Sorted(maps.Keys(hosts)) {
		kinds = append(kinds, strings.TrimSuffix(kind+": "+hostlist.Fold(hosts[kind]), ": "))
	}
	return strings.Join(kinds, " + ")
}

// An alertmanager runs the shipped file, in haste, with a receiver that keeps what it gets.
type alertmanager struct {
	address string

	mu       sync.Mutex
	received []notification
}

func startAlertmanager(t *testing.T) *alertmanager {
	m := &alertmanager{address: lab.FreeAddress(t)}
	receiver := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		var n notification
		if err := json.NewDecoder(r.Body).Decode(&n); err != nil {
			t.Error(err)
		}
		m.mu.Lock()
		defer m.mu.Unlock()
		m.received = append(m.received, n)
	}))
	t.Cleanup(receiver.Close)

	dir := t.TempDir()
	haste := strings.NewReplacer(
		"http://localhost:5001/", receiver.URL, "group_wait: 2m", "group_wait: 4s", "group_interval: 5m", "group_interval: 1s")
	lab.WriteFile(t, dir+"/alertmanager.yml", haste.Replace(lab.ReadFile(t, "prometheus/alertmanager.yml")))
	lab.Spawn(t, alertmanagerCommand(t,
		"--config.file", dir+"/alertmanager.yml", "--storage.path", dir,
		"--web.listen-address", m.address, "--cluster.listen-address="))
	lab.Eventually(t, "Alertmanager", func() bool { return fetch("http://"+m.address+"/-/ready") == "OK" })
	return m
}

// alertmanagerCommand prepares to run Debian's program without installing it. The folder of
// its templates is built in, so a copy gets a relative path of the same length instead.
func alertmanagerCommand(t *testing.T, args ...string) *exec.Cmd {
	root := debian.Unpack(t, "prometheus-alertmanager")
	dir := debian.Cached(t, "alertmanager-relocated", func(dir string) error {
		program := lab.ReadFile(t, root.Path("usr/bin/prometheus-alertmanager"))
		program = strings.ReplaceAll(program, "/usr/share/prometheus/alertmanager", "usr//share/prometheus/alertmanager")
		return os.WriteFile(dir+"/alertmanager", []byte(program), 0o755)
	})
	cmd := exec.Command(dir+"/alertmanager", args...)
	cmd.Dir = root.Path("")
	return cmd
}

func (m *alertmanager) notifications() []notification {
	m.mu.Lock()
	defer m.mu.Unlock()
	return slices.Clone(m.received)
}

// deliver posts alerts, and waits until each has reached the receiver or is inhibited.
func (m *alertmanager) deliver(t *testing.T, alerts []alert) []notification {
	api := "http://" + m.address + "/api/v2/alerts"
	body, err := json.Marshal(alerts)
	if err != nil {
		t.Fatal(err)
	}
	response, err := http.Post(api, "application/json", bytes.NewReader(body))
	if err != nil {
		t.Fatal(err)
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		t.Fatal(response.Status)
	}
	lab.Eventually(t, "the notifications", func() bool {
		arrived := 0
		for _, n := range m.notifications() {
			arrived += len(n.Alerts)
		}
		var due []alert
		return arrived > 0 && json.Unmarshal([]byte(fetch(api+"?inhibited=false")), &due) == nil && arrived >= len(due)
	})
	return m.notifications()
}

// notificationsOf returns what a person hears in the course of each timeline.
//
// Alertmanager knows no virtual time. So each moment of each timeline becomes a fabric of
// its own, and Alertmanager groups and inhibits them all at once.
func notificationsOf(t *testing.T, timelines []timeline) [][]string {
	var all []alert
	moments := make([][]string, len(timelines))
	for n, alerts := range timelines {
		for minute, firing := range alerts.moments() {
			tag := fmt.Sprintf("<%d.%d>", n, minute)
			moments[n] = append(moments[n], tag)
			for _, a := range firing {
				a.Labels = maps.Clone(a.Labels)
				a.Labels["fabric"] = tag + a.Labels["fabric"]
				all = append(all, a)
			}
		}
	}

	groups := map[string]map[string]notification{} // by the moment's tag, and then by the group
	if len(all) > 0 {
		for _, n := range startAlertmanager(t).deliver(t, all) {
			tag := regexp.MustCompile(`<[\d.]+>`).FindString(n.GroupKey)
			if groups[tag] == nil {
				groups[tag] = map[string]notification{}
			}
			for _, a := range n.Alerts {
				delete(a.Labels, "fabric")
			}
			groups[tag][strings.Replace(n.GroupKey, tag, "", 1)] = n
		}
	}

	heard := make([][]string, len(timelines))
	for n, tags := range moments {
		var before map[string]notification
		for _, tag := range tags {
			heard[n] = append(heard[n], news(before, groups[tag])...)
			before = groups[tag]
		}
	}
	return heard
}

// moments returns each state of the alerts that Alertmanager could notify. When a new alert
// comes, group_wait lets those of the next minute come too.
func (alerts timeline) moments() (states [][]alert) {
	var last []alert
	for minute := 0; minute < len(alerts); minute++ {
		if hasMore(alerts[minute], last) && minute+1 < len(alerts) {
			minute++
		}
		if hasMore(alerts[minute], last) || hasMore(last, alerts[minute]) {
			last = alerts[minute]
			states = append(states, last)
		}
	}
	return states
}

// news returns the groups that have gained an alert, which Alertmanager sends again, and those that have ended.
func news(before, now map[string]notification) (lines []string) {
	for key, n := range now {
		if hasMore(n.Alerts, before[key].Alerts) {
			lines = append(lines, n.String())
		}
	}
	for key, n := range before {
		if _, goesOn := now[key]; !goesOn {
			lines = append(lines, "ended: "+n.String())
		}
	}
	slices.Sort(lines)
	return lines
}

// hasMore reports whether one of the alerts is not among the others.
func hasMore(alerts, others []alert) bool {
	return slices.ContainsFunc(alerts, func(a alert) bool {
		return !slices.ContainsFunc(others, func(other alert) bool { return maps.Equal(a.Labels, other.Labels) })
	})
}
