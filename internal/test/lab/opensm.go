package lab

import (
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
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
	// ibsim loses a packet for an SM that is still starting, and never times it
	// out. The master would wait for that answer for ever, so it sleeps meanwhile.
	f.SM.Signal(syscall.SIGSTOP)
	sm := f.startSM("standby", 1)
	Eventually(f.tb, "the standby to answer", func() bool {
		probe := f.Command("standby", "smpquery", "--Direct", "portinfo", "0")
		return strings.Contains(Output(f.tb, probe), "IsSM\n")
	})
	f.SM.Signal(syscall.SIGCONT)
	sm.Await("Entering STANDBY state")
	return sm
}

func (f *Fabric) startSM(node string, priority int) *SM {
	f.tb.Helper()
	logFile := filepath.Join(f.tb.TempDir(), "osm.log")
	cmd := f.Command(node, "opensm", "-F", "opensm.conf", "-P", "partitions.conf",
		"-f", logFile, "-d2", "-p", strconv.Itoa(priority))
	cache := filepath.Join(f.dir, node) // kept across restarts, as are the LIDs in it
	must(f.tb, os.MkdirAll(cache, 0o755))
	cmd.Env = append(cmd.Env, "OSM_CACHE_DIR="+cache, "OSM_TMP_DIR="+cache, "LD_PRELOAD="+segmenter(f.tb)+":"+f.preload)
	return &SM{Spawn(f.tb, cmd), logFile}
}

// Stop ends OpenSM. Now and then the simulator's library deadlocks in its exit
// handler, after OpenSM has done all its work. So it is no fault if it must be killed.
func (sm *SM) Stop() { sm.end(syscall.SIGTERM) }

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
