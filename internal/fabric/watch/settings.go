package watch

import (
	"fmt"
	"slices"

	"ipoib-agent/config"
	"ipoib-agent/internal/base/hostlist"
	"ipoib-agent/internal/base/source"
	"ipoib-agent/internal/fabric/conf/expectfile"
	"ipoib-agent/internal/fabric/conf/namemap"
	"ipoib-agent/sa"
)

// Settings hold the daemon's configuration, and the contents of the expect file and the node name map that it names.
type Settings struct {
	*config.Config

	hasRead     bool // the expect file and the node name map have been loaded into the fields below
	expectFile  *expectfile.File
	expectHosts []string
	names       map[sa.GUID]string
}

// Load turns a configuration into the Settings that Reload takes. It reads the expect file and the node name map only
// if this host is a watcher, since the other hosts need not have those files.
func (w *Watcher) Load(cfg *config.Config) (*Settings, error) {
	s := &Settings{Config: cfg}
	if !w.Watches(cfg) {
		return s, nil
	}
	return s, s.read()
}

// Watches reports whether a configuration makes this host a watcher.
func (w *Watcher) Watches(cfg *config.Config) bool { return IsNamed(cfg, w.options.Names()) }

// IsNamed reports whether the setting fabric.watchers lists any of names, which are the names of one host.
func IsNamed(cfg *config.Config, names []string) bool {
	return slices.ContainsFunc(names, func(name string) bool {
		return slices.Contains(cfg.Fabric.Watchers, hostlist.Key(name))
	})
}

// read loads the expect file and the node name map, unless it has already done so. An edit to those files therefore
// takes effect only at the next reload.
func (s *Settings) read() error {
	if s.hasRead {
		return nil
	}
	file, err := loadPlainFile(s.Fabric.ExpectFile, expectfile.Load)
	if err != nil {
		return fmt.Errorf("fabric.expect_file: %w", err)
	}
	names, err := loadPlainFile(s.Fabric.NodeNameMap, namemap.Load)
	if err != nil {
		return fmt.Errorf("fabric.node_name_map: %w", err)
	}
	var hosts []string
	if s.Fabric.ExpectHosts != "" {
		if hosts, err = hostlist.Expand(s.Fabric.ExpectHosts); err != nil {
			return fmt.Errorf("fabric.expect_hosts: %w", err)
		}
	}
	*s = Settings{Config: s.Config, hasRead: true, expectFile: file, expectHosts: hosts, names: names}
	return nil
}

// loadPlainFile calls load on path. It fails instead if path is a pipe or a device, because reading one could block the
// daemon for ever.
func loadPlainFile[T any](path string, load func(path string) (T, error)) (T, error) {
	if err := source.RefuseSpecialFile(path); err != nil {
		var none T
		return none, err
	}
	return load(path)
}

// namedHosts returns, in a new slice, the host names from the setting expect_hosts and from the [[hosts]] entries of
// the expect file.
func (s *Settings) namedHosts() []string {
	hosts := slices.Clone(s.expectHosts)
	if s.expectFile != nil {
		for _, entry := range s.expectFile.Hosts {
			hosts = append(hosts, entry.Names...)
		}
	}
	return hosts
}
