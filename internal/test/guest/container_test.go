package guest_test

import (
	"encoding/json"
	"fmt"
	"os/exec"
	"regexp"
	"slices"
	"testing"

	"ipoib-agent/internal/test/conda"
	"ipoib-agent/internal/test/image"
	"ipoib-agent/internal/test/lab"
)

// These tests stand in for the kubelet: they turn the DaemonSet into a bundle for runc.

const (
	manifests = checkout + "/deploy/kubernetes/"
	bundle    = "/tmp/bundle"
	configMap = "/tmp/configmap"
	runc      = "runc --root /run/runc "
)

// A podSpec has the fields of a pod that the stand-in obeys.
type podSpec struct {
	HostNetwork bool
	Containers  []containerSpec
	Volumes     []struct {
		Name     string
		HostPath *struct{ Path string } // nil for the ConfigMap
	}
}

type containerSpec struct {
	Args  []string
	Ports []struct {
		Name          string
		ContainerPort int
	}
	LivenessProbe, ReadinessProbe struct{ HTTPGet struct{ Path, Port string } }
	Resources                     struct{ Limits map[string]any }
	SecurityContext               struct {
		RunAsUser                                                    int
		Privileged, AllowPrivilegeEscalation, ReadOnlyRootFilesystem bool
		Capabilities                                                 struct{ Add, Drop []string }
	}
	VolumeMounts []struct {
		Name, MountPath string
		ReadOnly        bool
	}
}

func decode[T any](t *testing.T, text string) (value T) {
	t.Helper()
	if err := json.Unmarshal([]byte(text), &value); err != nil {
		t.Fatalf("%v in:\n%s", err, text)
	}
	return value
}

// readManifest returns a manifest as JSON, after one of the shipped patches, if any.
func readManifest(t *testing.T, file, patch string) string {
	change := "--patch={}"
	if patch != "" {
		change = "--patch-file=" + manifests + "patches/" + patch
	}
	return lab.Output(t, exec.Command(conda.Kubectl(t), "patch", "--local", "--output=json", "--filename", manifests+file, change))
}

func readPod(t *testing.T, patch string) podSpec {
	type daemonSet struct {
		Spec struct{ Template struct{ Spec podSpec } }
	}
	return decode[daemonSet](t, readManifest(t, "daemonset.yaml", patch)).Spec.Template.Spec
}

// A node is a host that has runc and the image.
type node struct {
	*host
	image image.Config
}

// newNode gives a host runc, and the files of the image as a bundle's root.
func newNode(h *host) node {
	machine.Install(h, "runc")
	h.Cleanup(func() { h.run("rm -rf " + bundle + " " + configMap) })
	root, config := image.Pull(h, makeDist(h.T)+"/ipoib-agent-0.4.0.oci.tar", "amd64")
	lab.Output(h, exec.Command("tar", "-cf", root+".tar", "-C", root, "."))
	machine.Put(h, bundle+"/rootfs.tar", root+".tar")
	h.run("cd " + bundle + "; mkdir rootfs; busybox tar -xf rootfs.tar -C rootfs")
	return node{h, config}
}

// writeConfigMap changes the volume as the kubelet does, by swapping a link to a new folder.
func (n node) writeConfigMap(config string) {
	n.Helper()
	n.run(fmt.Sprintf(`mkdir -p %s; cd %[1]s; new=$(mktemp -d ..XXXXXX); cat >$new/config.toml <<'END'
%s
END
		ln -s $new ..data_tmp; mv -T ..data_tmp ..data; ln -sf ..data/config.toml config.toml`, configMap, config))
}

type object = map[string]any

// runtimeSpec is runc's default configuration, changed as the pod asks.
func (n node) runtimeSpec(pod podSpec) object {
	c := pod.Containers[0]
	security := c.SecurityContext
	spec := decode[object](n.T, n.run("cd "+bundle+"; rm -f config.json; runc spec; cat config.json"))
	process, linux := spec["process"].(object), spec["linux"].(object)

	process["terminal"], process["env"], process["args"] = false, n.image.Env, slices.Concat(n.image.Entrypoint, c.Args)
	process["user"], process["noNewPrivileges"] = object{"uid": security.RunAsUser}, !security.AllowPrivilegeEscalation
	spec["root"].(object)["readonly"] = security.ReadOnlyRootFilesystem

	// A privileged container would have them all, which can only help it.
	if !slices.Equal(security.Capabilities.Drop, []string{"ALL"}) {
		n.Fatal("the container does not drop all capabilities")
	}
	var granted []string
	for _, name := range security.Capabilities.Add {
		granted = append(granted, "CAP_"+name)
	}
	process["capabilities"] = object{"bounding": granted, "effective": granted, "permitted": granted}

	// With the node's network comes its host name.
	if pod.HostNetwork {
		delete(spec, "hostname")
		linux["namespaces"] = slices.DeleteFunc(linux["namespaces"].([]any), func(ns any) bool {
			return ns.(object)["type"] == "network" || ns.(object)["type"] == "uts"
		})
	}
	spec["mounts"] = append(spec["mounts"].([]any), n.mounts(pod)...)
	devices, rules := n.devices(c)
	linux["devices"], linux["resources"] = devices, object{"devices": rules}
	return spec
}

func (n node) mounts(pod podSpec) (all []any) {
	sources := map[string]string{}
	for _, volume := range pod.Volumes {
		sources[volume.Name] = configMap
		if volume.HostPath != nil {
			sources[volume.Name] = volume.HostPath.Path
			n.run("mkdir -p " + volume.HostPath.Path)
		}
	}
	for _, mount := range pod.Containers[0].VolumeMounts {
		options := []string{"rbind"}
		if mount.ReadOnly {
			options = append(options, "ro")
		}
		all = append(all, object{"type": "bind", "source": sources[mount.Name], "destination": mount.MountPath, "options": options})
	}
	return all
}

// devices returns the nodes that the device plugin would pass in, and the rules of who may open what.
func (n node) devices(c containerSpec) (nodes, rules []object) {
	rules = []object{{"allow": c.SecurityContext.Privileged, "access": "rwm"}}
	if c.Resources.Limits["rdma/hca_shared_devices_a"] == nil {
		return nil, rules
	}
	var major, minor int
	if _, err := fmt.Sscanf(n.run("cat /sys/class/infiniband_mad/umad0/dev"), "%d:%d", &major, &minor); err != nil {
		n.Fatal(err)
	}
	return []object{{"path": "/dev/infiniband/umad0", "type": "c", "major": major, "minor": minor, "fileMode": 0o600}},
		append(rules, object{"allow": true, "type": "c", "major": major, "minor": minor, "access": "rwm"})
}

// startPod replaces the pod that runs, if any, and waits until its probes pass.
func (n node) startPod(pod podSpec) {
	n.Helper()
	n.deletePod()
	spec, err := json.Marshal(n.runtimeSpec(pod))
	if err != nil {
		n.Fatal(err)
	}
	n.run(fmt.Sprintf("cd %s; cat >config.json <<'END'\n%s\nEND\n%s run --detach agent >/dev/kmsg 2>&1 </dev/null", bundle, spec, runc))
	n.Cleanup(n.deletePod)
	n.awaitProbes(pod)
}

func (n node) deletePod() { n.run(runc + "delete --force agent") }

func (n node) awaitProbes(pod podSpec) {
	n.Helper()
	c, ports := pod.Containers[0], map[string]int{}
	for _, port := range c.Ports {
		ports[port.Name] = port.ContainerPort
	}
	for _, probe := range []struct{ Path, Port string }{c.LivenessProbe.HTTPGet, c.ReadinessProbe.HTTPGet} {
		n.awaitOutput(fmt.Sprintf("wget -qO/dev/null http://127.0.0.1:%d%s && echo passed", ports[probe.Port], probe.Path), "passed")
	}
}

func TestDaemonSetUnderRunc(t *testing.T) {
	const (
		inPod  = runc + "exec agent "
		prompt = "interval = '1s'\nspread = '0s'\nsa.timeout = '300ms'\n"
		held   = `interface_held{device="sim0",pkey="0xffff",port="1"} 1`
	)
	plain, privileged, enforcer := readPod(t, ""), readPod(t, "privileged.yaml"), readPod(t, "enforce.yaml")
	shipped := decode[struct{ Data map[string]string }](t, readManifest(t, "configmap.yaml", "")).Data["config.toml"]
	h := newBareHost(t, lab.Spec{Partitions: noGroup})
	n := newNode(h)
	h.plug()

	t.Log("a mount of /dev/infiniband does not open the devices, but privilege does")
	n.writeConfigMap(prompt + "create = false")
	mountOnly := readPod(t, "privileged.yaml")
	mountOnly.Containers[0].SecurityContext.Privileged = false
	n.startPod(mountOnly)
	h.awaitOutput(metrics, `reason="no_umad"`)
	n.startPod(privileged)
	h.awaitOutput(metrics, `reason="group_absent"`)

	t.Log("as shipped, the pod has no capability, and gives the node carrier")
	n.writeConfigMap(shipped)
	n.startPod(plain)
	h.awaitCarrier("ib0")
	h.wantOutput("cat /proc/$(pidof ipoib-agent)/status", 0, "CapBnd: 0000000000000000", "NoNewPrivs: 1")
	h.awaitOutput(inPod+"ipoib-agent status", "OK")
	h.wantOutput(inPod+"ipoib-agent check", 0, "OK")

	t.Log("the ConfigMap's example makes it a watcher, with a key that only its node has")
	name := h.run("hostname")
	t.Cleanup(func() { h.run("hostname '" + name + "'") })
	h.run("hostname mgmt1.example.org; umask 077; echo 0x0000000000000001 >/var/lib/ipoib-agent/sa.key")
	n.writeConfigMap(regexp.MustCompile(`(?m)^# (\[\w+\]|watchers|key_file)`).ReplaceAllString(shipped, "$1"))
	h.awaitOutput(metrics, `fabric_audit{state="complete"} 1`)

	t.Log("it follows the ConfigMap, and its probes pass with no subnet manager")
	n.writeConfigMap(prompt)
	h.awaitOutput(metrics, "config_interval_seconds 1 ")
	h.restartSM(groupAt40)
	h.awaitOutput(metrics, `group_rate_bytes_per_second{device="sim0",pkey="0xffff",port="1"} 5e+09`)
	h.awaitOutput("cat "+groupsFile, `"rate": 7`)
	h.fabric.StopSM()
	h.awaitOutput(metrics, `decision{decision="wait",device="sim0",pkey="0xffff",port="1",reason="sa_timeout"}`)
	n.awaitProbes(plain)

	t.Log("the next pod brings back the group that this one saw")
	n.deletePod()
	h.restartSM(noGroup)
	n.startPod(plain)
	h.awaitOutput(metrics, `code="group_recreated"`, `group_rate_bytes_per_second{device="sim0",pkey="0xffff",port="1"} 5e+09`)

	t.Log("enforce needs its patch, and a hold outlives the pod")
	h.restartSM(groupAt10)
	n.writeConfigMap(enforcing)
	h.awaitOutput(metrics, `code="enforce_failed"`)
	n.startPod(enforcer)
	h.awaitUpLinks("")
	n.startPod(enforcer)
	h.awaitOutput(metrics, held)
	n.writeConfigMap(wants40)
	h.awaitCarrier("ib0")
}
