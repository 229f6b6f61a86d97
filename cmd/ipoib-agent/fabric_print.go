package main

import (
	"errors"

	"ipoib-agent/internal/base/finding"
	"ipoib-agent/internal/fabric/conf/namemap"
	"ipoib-agent/internal/fabric/judge/expect"
	"ipoib-agent/internal/fabric/subnet"
)

// printExpectFile runs `fabric --learn`, which prints an expect file that describes the fabric as it is now.
func (s *fabricSource) printExpectFile() error {
	snapshot, err := s.read(expect.LearnNeeds, 0)
	if err != nil {
		return err
	}
	return expect.Learn(s.cmd.OutOrStdout(), s.model(snapshot))
}

// printNameMap runs `fabric --names`, which prints a node name map of the fabric.
func (s *fabricSource) printNameMap() error {
	onlyTopology := func(*subnet.Model) []subnet.Need { return nil }
	snapshot, err := s.read(onlyTopology, 0)
	if err != nil {
		return err
	}
	model := subnet.NewModel(snapshot)
	if doubt := model.Doubt(subnet.SomePorts); doubt != nil {
		return errors.New(doubt.Sentences())
	}
	if err := namemap.Write(s.cmd.OutOrStdout(), snapshot, s.nameMap); err != nil {
		return err
	}
	if doubt := model.Doubt(subnet.AllPorts | subnet.AllSwitches); doubt != nil {
		remark(s.cmd, "the map may lack some nodes, because "+doubt.Sentences())
		return exitCode(finding.Warning)
	}
	return nil
}
