package main

import (
	"fmt"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"

	"ipoib-agent/config"
	"ipoib-agent/internal/base/text"
	"ipoib-agent/internal/fabric/conf/namemap"
	"ipoib-agent/internal/fabric/read/live"
	"ipoib-agent/internal/fabric/subnet"
	"ipoib-agent/internal/ib/query"
	"ipoib-agent/sa"
)

// A fabricSource is where one run of `fabric` gets its snapshots: the SA, or the file of --load.
type fabricSource struct {
	*fabricFlags
	cmd     *cobra.Command
	cfg     *config.Config
	nameMap namemap.Map
}

func (f *fabricFlags) openSource(cmd *cobra.Command) (*fabricSource, error) {
	cfg, err := f.file.load()
	if err != nil {
		return nil, err
	}
	nameMap, err := f.site.names(cmd, cfg)
	if err != nil {
		return nil, err
	}
	return &fabricSource{fabricFlags: f, cmd: cmd, cfg: cfg, nameMap: nameMap}, nil
}

// model builds the model of a snapshot, with the names from the node name map. It returns nil if snapshot is nil.
func (s *fabricSource) model(snapshot *subnet.Snapshot) *subnet.Model {
	if snapshot == nil {
		return nil
	}
	return subnet.NewModel(snapshot.WithNames(s.nameMap))
}

// read returns a snapshot of the fabric, from the file of --load or else from the SA. If pkey is not 0, it prefers to
// ask the SA through a port that is in that partition.
func (s *fabricSource) read(needs subnet.Needs, pkey sa.PKey) (*subnet.Snapshot, error) {
	if s.load == "" {
		return s.ask(needs, pkey)
	}
	snapshot, err := loadFabric(s.cmd, s.load)
	if err != nil || !snapshot.IsFromSA() {
		return snapshot, err
	}
	if !query.Fits(snapshot.From.PortID(), s.port) {
		return nil, fmt.Errorf("%s was saved through %v, and shows no other port's view", s.load, snapshot.From.PortID())
	}
	if isTerminal(s.cmd.ErrOrStderr()) {
		remark(s.cmd, "this is the fabric as it was at "+snapshot.Taken.Local().Format("2006-01-02 15:04:05 MST"))
	}
	return snapshot, nil
}

func (s *fabricSource) ask(needs subnet.Needs, pkey sa.PKey) (*subnet.Snapshot, error) {
	surroundings, closeHost, err := s.host.open(s.cmd)
	if err != nil {
		return nil, err
	}
	defer closeHost()
	from, err := query.Choose(surroundings.Host, s.cfg, s.port, pkey)
	// It may be that none of this host's ports is in the partition. The SA is then queried through any port, since the
	// SA's key or an expect file can still tell something about that partition.
	if err != nil && pkey != 0 {
		from, err = query.Choose(surroundings.Host, s.cfg, s.port, 0)
	}
	if err != nil {
		return nil, err
	}

	// Catch signals, so that an interrupted command can erase its progress line from the terminal before it exits.
	ctx, stop := signal.NotifyContext(s.cmd.Context(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	o := live.Options{Needs: needs, Names: s.nameMap}
	eraseProgress := func() {}
	if isTerminal(s.cmd.ErrOrStderr()) && os.Getenv("TERM") != "dumb" {
		o.Progress = new(live.Progress)
		eraseProgress = showProgress(s.cmd.ErrOrStderr(), o.Progress)
	}
	snapshot, err := live.Read(ctx, from, s.cfg, o)
	eraseProgress()
	if err != nil {
		return nil, err
	}
	remarkOnLog(s.cmd, snapshot.From.Logged)
	return snapshot, nil
}

func remarkOnLog(cmd *cobra.Command, lines int) {
	const manyLines, bytesPerLine = 1000, 200
	if lines >= manyLines {
		remark(cmd, fmt.Sprintf("this run made OpenSM log about %s harmless lines (ERR 1F1A, %.1f MB); "+
			"with sa.key_file it logs none",
			text.Thousands(lines), float64(lines)*bytesPerLine/1e6))
	}
}
