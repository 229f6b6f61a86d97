package deploy_test

import (
	"flag"
	"regexp"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"ipoib-agent/internal/test/lab"
)

// The files for the Prometheus Operator are made from those for a plain Prometheus.

var update = flag.Bool("update", false, "write the files that the tests make, instead of comparing them")

func wantFile(t *testing.T, path, want string) {
	t.Helper()
	if *update {
		lab.WriteFile(t, path, want)
	}
	if diff := cmp.Diff(lab.ReadFile(t, path), want); diff != "" {
		t.Errorf("%s is out of date; if the change is meant, run this test with -update:\n%s", path, diff)
	}
}

// asSpec indents a file, and leaves out the lines that are blank or only a comment.
func asSpec(file string) (spec string) {
	for line := range strings.Lines(file) {
		if text := strings.TrimSpace(line); text != "" && text[0] != '#' {
			spec += "  " + line
		}
	}
	return spec
}

const prometheusRuleHead = `# Made from ../prometheus/rules.yml by: go test ./deploy -run Operator -update
# kustomization.yaml adds the label "release", which kube-prometheus-stack needs.
# Every alert keeps the label "namespace", or the operator would not give it to our routes.
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: ipoib-agent
spec:
`

func TestOperatorHasTheSameRules(t *testing.T) {
	rules := strings.ReplaceAll(lab.ReadFile(t, "prometheus/rules.yml"), "by (fabric", "by (namespace, fabric")
	wantFile(t, "kubernetes/prometheusrule.yaml", prometheusRuleHead+asSpec(rules))
}

const alertmanagerConfigHead = `# Made from ../prometheus/alertmanager.yml by: go test ./deploy -run Operator -update
# Write your own receiver here. These alerts no longer reach the default one.
apiVersion: monitoring.coreos.com/v1alpha1
kind: AlertmanagerConfig
metadata:
  name: ipoib-agent
spec:
`

func TestOperatorHasTheSameRoutesAndInhibitions(t *testing.T) {
	config := strings.NewReplacer(
		"\nroute:\n", "\nroute:\n  matchers: ['alertname=~\"IPoIB.*\"']\n", // Other alerts of the namespace must pass by.
		"webhook_configs", "webhookConfigs", "inhibit_rules", "inhibitRules",
		"source_matchers", "sourceMatch", "target_matchers", "targetMatch",
		"group_by", "groupBy", "group_wait", "groupWait", "group_interval", "groupInterval", "repeat_interval", "repeatInterval",
	).Replace(lab.ReadFile(t, "prometheus/alertmanager.yml"))
	matcher := regexp.MustCompile(`'?(\w+)(=~|!~|!=|=)("[^"]*")'?`)
	config = matcher.ReplaceAllString(config, `{name: $1, matchType: "$2", value: $3}`)
	wantFile(t, "kubernetes/alertmanagerconfig.yaml", alertmanagerConfigHead+asSpec(config))
}
