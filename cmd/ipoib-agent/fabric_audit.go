package main

import (
	"cmp"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"ipoib-agent/internal/base/finding"
	"ipoib-agent/internal/base/hostlist"
	"ipoib-agent/internal/base/source"
	"ipoib-agent/internal/fabric/conf/partitions"
	"ipoib-agent/internal/fabric/judge/audit"
	"ipoib-agent/internal/fabric/judge/changes"
	"ipoib-agent/internal/fabric/subnet"
)

// A fabricAudit is one run of `fabric` that looks for faults, unlike --learn and --names, which only print. With
// --hostlist it may read the fabric several times.
type fabricAudit struct {
	*fabricSource
	options audit.Options
	files   *snapshotFiles

	// These fields hold the result of the latest reading of the fabric.
	snapshot *subnet.Snapshot
	report   *audit.Report
}

func (s *fabricSource) audit() error {
	a := &fabricAudit{fabricSource: s}
	if err := a.readOptions(); err != nil {
		return err
	}
	if err := a.look(); err != nil {
		return err
	}
	severity, err := a.write()
	if err != nil {
		return err
	}
	if err := a.files.finish(a.snapshot, a.flagThatHidChanges); err != nil {
		return err
	}
	return exitCode(severity)
}

func (a *fabricAudit) readOptions() error {
	o := &a.options
	o.Nodes = make(audit.Patterns, len(a.nodes))
	for i, pattern := range a.nodes {
		if err := parseFlag("node", pattern, audit.ParsePattern, &o.Nodes[i]); err != nil {
			return err
		}
	}
	err := cmp.Or(
		parseFlag("rate", a.rate, parseRateOrCode, &o.Try.Rate),
		parseFlag("mtu", a.mtu, parseMTU, &o.Try.MTU),
		a.readExpectations(),
	)
	if err != nil {
		return err
	}
	if a.partitions != "" {
		if o.Rules, err = parseFile(a.partitions, a.cmd.InOrStdin(), partitions.Parse); err != nil {
			return err
		}
	}
	if a.files, err = openSnapshotFiles(a.cmd, a.since, a.save); err != nil {
		return err
	}
	o.Since = a.model(a.files.before)
	return nil
}

// readExpectations sets the audit's partition from --pkey, its expect file from --expect, and its expected hosts from
// --expect-hosts. The configuration's expect file and expect_hosts are used only if neither of the last two flags is
// given.
func (a *fabricAudit) readExpectations() error {
	o := &a.options
	file, err := a.site.expectFile(a.cmd, a.cfg)
	if err != nil {
		return err
	}
	if err := parseFlag("pkey", a.pkey, file.PKey, &o.PKey); err != nil {
		return err
	}
	if a.site.expect != "" || a.expectHosts == "" {
		o.Expect = file
	}
	if a.expectHosts != "" {
		parse := func(list string) ([]string, error) { return parseHosts(list, a.cmd.InOrStdin()) }
		return parseFlag("expect-hosts", a.expectHosts, parse, &o.ExpectHosts)
	}
	// The hosts in the configuration's expect_hosts may have IPoIB in any partition. So that list is not used with
	// --pkey, which would demand IPoIB in one particular partition.
	if a.site.expect == "" && a.pkey == "" && a.cfg.Fabric.ExpectHosts != "" {
		o.ExpectHosts, err = hostlist.Expand(a.cfg.Fabric.ExpectHosts)
	}
	return err
}

// parseHosts expands a host list such as "node[1-4]" into host names. If list is "@FILE", it expands the host list in
// that file.
func parseHosts(list string, stdin io.Reader) ([]string, error) {
	const limitMiB = 16
	path, isFile := strings.CutPrefix(list, "@")
	if !isFile {
		return hostlist.Expand(list)
	}
	return parseFile(path, stdin, func(_ string, r io.Reader) ([]string, error) {
		content, err := io.ReadAll(source.Text(r, limitMiB))
		if err != nil {
			return nil, err
		}
		return hostlist.Expand(string(content))
	})
}

func (a *fabricAudit) look() error {
	snapshot, err := a.read(a.needs, a.options.PKey)
	if err != nil {
		return err
	}
	if err := a.files.checkComparable(snapshot); err != nil {
		return err
	}
	a.snapshot = snapshot
	a.report, err = audit.Judge(a.model(snapshot), a.options)
	return err
}

// needs returns what must be asked of the SA. With --save it asks for everything, and not only for what this run
// judges, so that the saved file can answer other questions later.
func (a *fabricAudit) needs(m *subnet.Model) []subnet.Need {
	if a.save == "" {
		return a.options.Needs(m)
	}
	return slices.Concat(a.options.Needs(m), subnet.Everything(m))
}

func (a *fabricAudit) write() (finding.Severity, error) {
	switch {
	case a.hostlist:
		return a.writeHostList()
	case a.json:
		return a.report.Severity, a.report.WriteJSON(a.cmd.OutOrStdout())
	}
	return a.report.Severity, a.report.WriteText(a.cmd.OutOrStdout())
}

// writeHostList prints only the host list on standard output, so that a script can use it. Remarks on why the list
// may be misleading go to standard error.
func (a *fabricAudit) writeHostList() (finding.Severity, error) {
	lookAgain := a.lookAgain
	if a.load != "" {
		lookAgain = nil
	}
	list, err := a.report.HostList(lookAgain)
	if err != nil {
		return finding.Unknown, err
	}
	for _, words := range list.Remarks {
		remark(a.cmd, words)
	}
	if list.Hosts != "" {
		_, err = fmt.Fprintln(a.cmd.OutOrStdout(), list.Hosts)
	}
	return list.Severity, err
}

func (a *fabricAudit) lookAgain() (*audit.Report, error) {
	if isTerminal(a.cmd.ErrOrStderr()) {
		remark(a.cmd, fmt.Sprintf("some hosts are out; looking again in %v to be sure", audit.TimeToJoin))
	}
	waitToLookAgain()
	err := a.look()
	return a.report, err
}

// waitToLookAgain sleeps before the fabric is read a second time, to confirm that hosts are out of their group. It is a
// variable so that a test can replace the sleep with a change to its simulated fabric.
var waitToLookAgain = func() { time.Sleep(audit.TimeToJoin) }

// flagThatHidChanges returns the flag (--hostlist, --node or --pkey) because of which the output lacks some change
// since the snapshot of --since. It returns "" if every change was shown.
func (a *fabricAudit) flagThatHidChanges() string {
	flag, shown := "", len(a.report.Changes)
	switch {
	case a.options.Since == nil:
	case a.hostlist:
		flag = "--hostlist"
		shown = 0
	case a.nodes != nil:
		flag = "--node"
	case a.pkey != "":
		flag = "--pkey"
	}
	if flag == "" {
		return ""
	}
	all, err := changes.Between(a.options.Since, a.model(a.snapshot), changes.Filter{})
	isShown := func(whole, narrowed changes.Change) bool { return whole.Message == narrowed.Message }
	if err == nil && slices.EqualFunc(all, a.report.Changes[:shown], isShown) {
		return ""
	}
	return flag
}
