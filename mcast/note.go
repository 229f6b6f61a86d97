package mcast

import "fmt"

// notes returns what is worth knowing about a group and its settings, but is no fault.
func (s *situation) notes(action Action) (notes []string) {
	if action == Skip {
		return nil
	}
	for _, note := range []string{s.successorNote(), s.noMinimumNote(), s.EnforceNote()} {
		if note != "" {
			notes = append(notes, note)
		}
	}
	return notes
}

// successorNote returns a note if this host's configuration would give the group other values than it has now, should
// the group be lost and this host create it again.
func (s *situation) successorNote() string {
	live := s.Answer.Group
	if live == nil || !s.Create {
		return ""
	}
	changes := differences(live, new(s.successor(*live)), everyValue, "%s from %s to %s")
	if changes == "" {
		return ""
	}
	return "if the group is lost and this host creates it again, the configuration changes its " + changes
}

// noMinimumNote returns a note if min_group_rate is not set and the group is slower than that setting's default of 10
// Gb/s. The note explains why such a group is accepted.
func (s *situation) noMinimumNote() string {
	group := s.Answer.Group
	if group == nil || s.HasMinimum() || !group.Rate.Below(s.MinRate) {
		return ""
	}
	return fmt.Sprintf("no min_group_rate is written, so the group's %s is accepted; %s is only the rate of a new group",
		group.Rate, s.MinRate)
}
