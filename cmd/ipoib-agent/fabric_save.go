package main

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/spf13/cobra"

	"ipoib-agent/internal/base/stored"
	"ipoib-agent/internal/fabric/read/saved"
	"ipoib-agent/internal/fabric/subnet"
)

// loadFabric reads a file that holds a saved snapshot or the output of ibnetdiscover, and prints any warnings about the
// file on standard error. The path "-" is standard input.
func loadFabric(cmd *cobra.Command, path string) (*subnet.Snapshot, error) {
	return parseFile(path, cmd.InOrStdin(), func(name string, r io.Reader) (*subnet.Snapshot, error) {
		snapshot, warnings, err := saved.Read(name, r)
		for _, warning := range warnings {
			remark(cmd, warning.Error())
		}
		return snapshot, err
	})
}

// snapshotFiles are the files of --since and --save. Either path may be empty.
type snapshotFiles struct {
	cmd         *cobra.Command
	since, save string

	before  *subnet.Snapshot // from the file of --since; nil if there is none
	rolling bool             // both flags name one file, so each run is compared with the one before
}

// openSnapshotFiles must be called before the fabric is read, so that a bad path fails early. It reads the file of
// --since, and refuses a --save path that holds a file other than a snapshot.
func openSnapshotFiles(cmd *cobra.Command, since, save string) (*snapshotFiles, error) {
	f := &snapshotFiles{cmd: cmd, since: since, save: save}
	if save != "" {
		if err := subnet.Format.CheckTarget(save); err != nil {
			return nil, fmt.Errorf("--save: %w", err)
		}
	}
	if since == "" {
		return f, nil
	}
	f.rolling = save != "" && isSameFile(since, save, cmd.InOrStdin())
	if f.rolling && !stored.WouldReplace(save) {
		remark(cmd, since+" does not exist yet or is empty, so there is nothing to compare with")
		return f, nil
	}
	var err error
	f.before, err = loadFabric(cmd, since)
	return f, err
}

// isSameFile reports whether an input and an output are one file, by whatever paths.
// The file need not exist yet.
func isSameFile(input, output string, stdin io.Reader) bool {
	in, inErr := os.Stat(input)
	if file, isFile := stdin.(*os.File); isFile && input == "-" {
		in, inErr = file.Stat()
	}
	out, outErr := os.Stat(output)
	if !errors.Is(inErr, fs.ErrNotExist) || !errors.Is(outErr, fs.ErrNotExist) {
		return inErr == nil && outErr == nil && os.SameFile(in, out)
	}
	inFolder, inName := filepath.Split(input)
	outFolder, outName := filepath.Split(output)
	in, inErr = os.Stat(inFolder + ".")
	out, outErr = os.Stat(outFolder + ".")
	return inName == outName && inErr == nil && outErr == nil && os.SameFile(in, out)
}

// checkComparable returns an error if the snapshot now and the snapshot of --since are together too large to be
// compared.
func (f *snapshotFiles) checkComparable(now *subnet.Snapshot) error {
	if f.before == nil {
		return nil
	}
	if err := subnet.CheckSize(f.before, now); err != nil {
		return fmt.Errorf("together with %s, the fabric has %w", f.since, err)
	}
	return nil
}

// finish writes the snapshot now to the file of --save, unless there is a reason to keep the old file. Call it only
// after the report has been written without an error. narrowedBy returns the flag, such as "--node", that kept some
// changes since the old snapshot out of that report, or "" if none did. It compares the two snapshots again, so it is
// called only when its answer decides.
func (f *snapshotFiles) finish(now *subnet.Snapshot, narrowedBy func() string) error {
	if f.save == "" {
		return nil
	}
	if why := f.whyKeep(now, narrowedBy); why != "" {
		remark(f.cmd, why+", so "+f.save+" stays as it is")
		return nil
	}
	return now.Save(f.save, buildVersion())
}

// whyKeep says why the existing file of --save must not be replaced by the snapshot now, or returns "" if it may be
// written. The file is kept if now shows no ports. If --since names the same file, it is also kept if replacing it
// could hide changes from the next run.
func (f *snapshotFiles) whyKeep(now *subnet.Snapshot, narrowedBy func() string) string {
	if !stored.WouldReplace(f.save) {
		return ""
	}
	model := subnet.NewModel(now)
	switch {
	case !model.Shows(subnet.SomePorts):
		return "this run saw nothing of the fabric"
	case !f.rolling:
		return ""
	case !model.Supersedes(f.before):
		return "this run could not tell every change"
	}
	if flag := narrowedBy(); flag != "" {
		return flag + " may have left out changes that the next run should show"
	}
	return ""
}
