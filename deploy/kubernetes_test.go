package deploy_test

import (
	"encoding/json"
	"fmt"
	"net"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"testing"

	"ipoib-agent/internal/test/conda"
	"ipoib-agent/internal/test/lab"
)

// These modules have the schemas of the kinds that are not Kubernetes' own.
const (
	prometheusOperator   = "github.com/prometheus-operator/prometheus-operator@v0.94.2"
	nodeFeatureDiscovery = "sigs.k8s.io/node-feature-discovery@v0.18.3"
)

// A cluster is a real API server with no nodes. It checks what it is given, and runs nothing.
type cluster struct {
	*testing.T
	dir, address string
}

func startCluster(t *testing.T) cluster {
	c, etcd := cluster{t, t.TempDir(), lab.FreeAddress(t)}, "http://"+lab.FreeAddress(t)
	peer := "http://" + lab.FreeAddress(t)
	lab.Spawn(t, exec.Command(conda.Program(t, "etcd=3.4.16", "etcd"), "--data-dir", c.dir+"/etcd",
		"--listen-client-urls", etcd, "--advertise-client-urls", etcd,
		"--listen-peer-urls", peer, "--initial-advertise-peer-urls", peer, "--initial-cluster", "default="+peer))

	// The server makes itself a key for TLS, which also serves to sign tokens.
	key := c.dir + "/apiserver.key"
	host, port, _ := net.SplitHostPort(c.address)
	lab.WriteFile(t, c.dir+"/tokens", "test,test,0,system:masters\n")
	lab.Spawn(t, exec.Command(conda.Program(t, "kubernetes-server="+conda.Kubernetes, "kube-apiserver"),
		"--etcd-servers", etcd, "--bind-address", host, "--advertise-address", host, "--secure-port", port,
		"--allow-privileged", "--endpoint-reconciler-type", "none", "--cert-dir", c.dir, "--token-auth-file", c.dir+"/tokens",
		"--service-account-issuer", "test", "--service-account-key-file", key, "--service-account-signing-key-file", key))
	lab.Eventually(t, "the API server", func() bool { return c.kubectl("get", "--raw", "/readyz").Run() == nil })

	operator := moduleDir(t, prometheusOperator) + "/example/prometheus-operator-crd/monitoring.coreos.com_"
	lab.Output(t, c.kubectl("create", "--filename", operator+"podmonitors.yaml", "--filename", operator+"prometheusrules.yaml",
		"--filename", operator+"alertmanagerconfigs.yaml",
		"--filename", moduleDir(t, nodeFeatureDiscovery)+"/deployment/base/nfd-crds/nfd-api-crds.yaml"))
	const kinds = "podmonitors,prometheusrules,alertmanagerconfigs,nodefeaturerules"
	lab.Eventually(t, "the schemas", func() bool { return c.kubectl("get", kinds).Run() == nil })
	return c
}

// moduleDir fetches a Go module for its files. It does so outside our module, which stays as it is.
func moduleDir(t *testing.T, module string) string {
	download := exec.Command("go", "mod", "download", "-json", module)
	download.Dir = t.TempDir()
	var result struct{ Dir string }
	if err := json.Unmarshal([]byte(lab.Output(t, download)), &result); err != nil {
		t.Fatal(err)
	}
	return result.Dir
}

func (c cluster) kubectl(args ...string) *exec.Cmd {
	return exec.Command(conda.Kubectl(c), append([]string{
		"--kubeconfig", os.DevNull, "--cache-dir", c.dir + "/cache",
		"--server", "https://" + c.address, "--certificate-authority", c.dir + "/apiserver.crt", "--token", "test",
	}, args...)...)
}

// apply applies the manifests, with one edit in one of their files.
func (c cluster) apply(file, old, edit string) (string, error) {
	dir := c.TempDir()
	if err := os.CopyFS(dir, os.DirFS("kubernetes")); err != nil {
		c.Fatal(err)
	}
	c.replace(dir+"/"+file, old, edit)
	out, err := c.kubectl("apply", "--validate=strict", "--warnings-as-errors", "--kustomize", dir).CombinedOutput()
	return string(out), err
}

func (c cluster) get(kind, output string) string {
	return lab.Output(c, c.kubectl("get", "--namespace", "ipoib-agent", kind+"/ipoib-agent", "--output", output))
}

func (c cluster) replace(path, old, edit string) {
	text := lab.ReadFile(c, path)
	wantIn(c.T, text, old)
	lab.WriteFile(c, path, strings.ReplaceAll(text, old, edit))
}

func TestKubernetesAcceptsTheManifests(t *testing.T) {
	t.Parallel()
	c := startCluster(t)

	for _, mistake := range []struct{ file, old, edit, want string }{
		{"daemonset.yaml", "hostNetwork", "hostNetworks", "unknown field"},
		{"daemonset.yaml", "{name: state,", "{name: states,", "Not found"},
		{"podmonitor.yaml", "interval: 30s", "interval: often", "should match"},
		{"prometheusrule.yaml", "annotations:", "annotation:", "unknown field"},
		{"nodefeaturerule.yaml", "op: In", "op: Within", "Unsupported value"},
	} {
		if out, err := c.apply(mistake.file, mistake.old, mistake.edit); err == nil || !strings.Contains(out, mistake.want) {
			t.Errorf("with %s, want %q; got %v:\n%s", mistake.edit, mistake.want, err, out)
		}
	}

	for _, variant := range []struct{ old, edit, want string }{
		{"newTag: latest", "newTag: 1.2.3", `"image": "registry.example.org/ipoib-agent:1.2.3"`},
		{"#- path: patches/enforce", "- path: patches/enforce", `"NET_ADMIN"`},
		{"#- path: patches/privileged", "- path: patches/privileged", `"privileged": true`},
	} {
		if out, err := c.apply("kustomization.yaml", variant.old, variant.edit); err != nil {
			t.Fatalf("with %s: %v\n%s", variant.edit, err, out)
		}
		wantIn(t, c.get("daemonset", "json"), variant.want)
	}

	if out, err := c.apply("kustomization.yaml", "#- alertmanagerconfig", "- alertmanagerconfig"); err != nil {
		t.Fatalf("with the AlertmanagerConfig: %v\n%s", err, out)
	}
	for _, kind := range []string{"podmonitor", "prometheusrule", "alertmanagerconfig"} {
		wantIn(t, c.get(kind, "jsonpath={.metadata.labels}"), `"release":"kube-prometheus-stack"`)
	}
	if given, sought := c.get("nodefeaturerule", "jsonpath={..rules[0].labels}"), c.get("daemonset", "jsonpath={.spec.template.spec.nodeSelector}"); given != sought {
		t.Errorf("the nodes get %s, and the pods look for %s", given, sought)
	}
	// The operator hands the spec to Prometheus as a file of rules.
	stored := t.TempDir() + "/rules.yml"
	lab.WriteFile(t, stored, c.get("prometheusrule", "jsonpath={.spec}"))
	count := len(regexp.MustCompile(`- (alert|record): `).FindAllString(lab.ReadFile(t, "prometheus/rules.yml"), -1))
	wantIn(t, lab.Output(t, prometheus(t).Command("promtool", "check", "rules", stored)), fmt.Sprintf("SUCCESS: %d rules", count))
}

func TestPodMonitorFindsThePods(t *testing.T) {
	t.Parallel()
	read := func(file, fields string) string {
		return lab.Output(t, exec.Command(conda.Kubectl(t), "patch", "--local", "--type=merge", "--patch={}",
			"--filename", "kubernetes/"+file, "--output", "jsonpath="+fields))
	}
	sought := read("podmonitor.yaml", "{.spec.selector.matchLabels} {..podMetricsEndpoints[0].port}")
	if offered := read("daemonset.yaml", "{.spec.template.metadata.labels} {..ports[0].name}"); sought != offered {
		t.Errorf("it looks for %s, and the pods have %s", sought, offered)
	}
	wantIn(t, sought, `"`+read("podmonitor.yaml", "{.spec.jobLabel}")+`":"ipoib-agent"`)
}
