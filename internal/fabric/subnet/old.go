package subnet

// Lacks reports whether the snapshot has a gap of one of these kinds.
func (s *Snapshot) Lacks(kinds ...GapKind) bool { return (&Model{Snapshot: s}).has(kinds...) }

// KnowsPorts is Model.Shows for SomePorts.
func (s *Snapshot) KnowsPorts() bool { return !s.Lacks(NoAnswer, NoNodeTable) }

// KnowsLinks is Model.Shows for Links.
func (s *Snapshot) KnowsLinks() bool { return s.KnowsPorts() && !s.Lacks(NoPortTable, NoLinkTable) }

// ShowsAllPorts is Model.Shows for AllPorts.
func (s *Snapshot) ShowsAllPorts() bool {
	return s.KnowsPorts() && !s.Lacks(Incomplete, ManagerRestarted) && (!s.IsFromSA() || s.From.IsFull(0xffff))
}

// IsWhole is that of the snapshot's Model.
func (s *Snapshot) IsWhole() bool { return NewModel(s).IsWhole() }

// Supersedes is that of the snapshot's Model.
func (s *Snapshot) Supersedes(earlier *Snapshot) bool { return NewModel(s).Supersedes(earlier) }
