package lab

import (
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"time"
)

// An SM is a running OpenSM.
type SM struct {
	*Process
	logFile string
}

// StartSM starts the subnet manager on node "sm" and waits for the subnet.
func (f *Fabric) StartSM() {
	f.tb.Helper()
	f.SM = f.startSM("sm", 10)
	f.SM.Await("SUBNET UP")
}

// RestartSM stops the subnet manager, which loses all memberships and the
// groups that hosts made, and starts it again on the same LID.
func (f *Fabric) RestartSM() {
	f.tb.Helper()
	f.StopSM()
	f.StartSM()
}

// StopSM stops the subnet manager on node "sm".
func (f *Fabric) StopSM() { f.SM.Stop() }

// StartStandby starts a second subnet manager, of lower priority.
func (f *Fabric) StartStandby() *SM {
	f.tb.Helper()
	sm := f.startSM("standby", 1)
	sm.Await("Entering STANDBY state")
	return sm
}

func (f *Fabric) startSM(node string, priority int) *SM {
	f.tb.Helper()
	logFile := filepath.Join(f.tb.TempDir(), "osm.log")
	cmd := f.Command(node, "opensm", "-F", "opensm.conf", "-P", "partitions.conf",
		"-f", logFile, "-d2", "-p", strconv.Itoa(priority))
	cache := filepath.Join(f.dir, node) // OpenSM's cache outlasts a restart, so ports keep their LIDs
	must(f.tb, os.MkdirAll(cache, 0o755))
	preload := kernelStandIns(f.tb) + ":" + f.preload
	cmd.Env = append(cmd.Env, "OSM_CACHE_DIR="+cache, "OSM_TMP_DIR="+cache, "LD_PRELOAD="+preload)
	sm := &SM{Spawn(f.tb, cmd), logFile}
	f.tb.Cleanup(func() {
		if f.tb.Failed() {
			f.tb.Logf("the log of OpenSM on %s ends with:\n%s", node, tail(sm.Log()))
		}
	})
	return sm
}

// Stop ends OpenSM. Now and then the simulator's library deadlocks in its exit handler, after OpenSM has done all its
// work. Stop then kills the process, and does not fail the test.
func (sm *SM) Stop() {
	sm.tb.Helper()
	Eventually(sm.tb, "OpenSM to end its work", func() bool {
		// If the signal comes just before OpenSM goes to sleep, it sleeps on. So repeat it.
		sm.Signal(syscall.SIGTERM)
		return sm.endsWithin(100*time.Millisecond) || strings.Contains(sm.Log(), "Exiting SM")
	})
	if !sm.endsWithin(10 * time.Second) {
		sm.Process.Stop(syscall.SIGKILL)
	}
}

// Log returns OpenSM's log file.
func (sm *SM) Log() string {
	log, _ := os.ReadFile(sm.logFile) // it is absent until OpenSM first writes
	return string(log)
}

// Await waits for OpenSM to log some words.
func (sm *SM) Await(words string) {
	sm.tb.Helper()
	Eventually(sm.tb, "OpenSM to log "+words, func() bool { return strings.Contains(sm.Log(), words) })
}
