package expect

import (
	"errors"
	"flag"
	"fmt"
	"io"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"ipoib-agent/internal/base/finding"
	"ipoib-agent/internal/fabric/read/ibnetdiscover"
	"ipoib-agent/internal/fabric/read/live"
	"ipoib-agent/internal/fabric/subnet"
	"ipoib-agent/internal/test/lab"
)

var seeds = flag.Uint64("seeds", 6, "how many fabrics with random faults to judge under OpenSM")

// visible returns the planted faults that a reader with or without the key can see.
func (s *site) visible(keyed bool) []string {
	var words []string
	for word, needsKey := range s.planted {
		if keyed || !needsKey {
			words = append(words, word)
		}
	}
	slices.Sort(words)
	return words
}

// check requires that the site's own file is unmet by exactly what was planted.
func (s *site) check(t *testing.T, f *lab.Fabric, keyed bool) *Verdict {
	t.Helper()
	v := look(t, f, "sm", keyed, Question{File: parseFile(t, s.file)})
	if diff := cmp.Diff(s.visible(keyed), outline(v.Unmet)); diff != "" {
		t.Errorf("keyed is %v:\n%s\n%s", keyed, diff, sentences(v.Unmet))
	}
	// Only the key shows the slots, and all else can be seen without it.
	isSlots := len(v.Unjudged) == 1 && v.Unjudged[0].Code == Slot0Differs
	if keyed && len(v.Unjudged) > 0 || !keyed && !isSlots {
		t.Errorf("keyed is %v, and unjudged is\n%s", keyed, sentences(v.Unjudged))
	}
	return v
}

// checkOneHost requires that a question about one host, for which less is read, finds the same faults of it.
func (s *site) checkOneHost(t *testing.T, f *lab.Fabric, keyed bool) {
	t.Helper()
	host := lab.GPU(1)
	for _, word := range s.visible(keyed) {
		if at := strings.Index(word, " gpu"); at >= 0 {
			host = word[at+1:]
		}
	}
	want := slices.DeleteFunc(s.visible(keyed), func(word string) bool { return !strings.HasSuffix(word, host) })
	v := look(t, f, "sm", keyed, Question{File: parseFile(t, s.file), Only: func(name string) bool { return name == host }})
	ofHosts := slices.DeleteFunc(v.Unmet, func(entry Entry) bool { return len(entry.Hosts) == 0 })
	unjudged := slices.DeleteFunc(v.Unjudged, func(entry Entry) bool { return entry.Code == Slot0Differs })
	if got := outline(ofHosts); !slices.Equal(got, want) || len(unjudged) > 0 {
		t.Errorf("for %s, keyed is %v: got %q, want %q, and unjudged is\n%s", host, keyed, got, want, sentences(unjudged))
	}
}

func TestUnmetIsExactlyWhatWasPlantedUnderOpenSM(t *testing.T) {
	t.Parallel()
	for seed := range *seeds {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			s := newSite(seed)
			chosen := s.random.Perm(len(faults))[:2+s.random.IntN(3)]
			slices.Sort(chosen)
			families := map[string]bool{}
			for _, n := range chosen {
				if family := faults[n].family; family == "" || !families[family] {
					families[family] = true
					faults[n].plant(s)
					t.Log(faults[n].name)
				}
			}
			f := s.start(t)
			for _, keyed := range []bool{true, false} {
				s.check(t, f, keyed)
				s.checkOneHost(t, f, keyed)
				// Whatever is wrong with a fabric, it meets the file that is learnt from it.
				learnt := learn(t, read(t, f, "sm", keyed, LearnNeeds))
				if v := look(t, f, "sm", keyed, Question{File: parseFile(t, learnt)}); v.Severity() != finding.OK {
					t.Errorf("%s%s in\n%s", sentences(v.Unmet), sentences(v.Unjudged), learnt)
				}
			}
		})
	}
}

func TestALearntFileIsUnmetByAnySingleFaultUnderOpenSM(t *testing.T) {
	t.Parallel()
	learnt := map[uint64]Question{} // for one and for two rails to a leaf
	for seed := range uint64(2) {
		s := newSite(seed)
		f := s.start(t)
		s.check(t, f, true)
		learnt[seed] = Question{File: parseFile(t, learn(t, read(t, f, "sm", true, LearnNeeds)))}
	}
	for n, fault := range faults {
		t.Run(fault.name, func(t *testing.T) {
			seed := uint64(n % 2)
			s := newSite(seed)
			fault.plant(s)
			f := s.start(t)
			own := s.check(t, f, true)
			t.Log(sentences(own.Unmet))
			for _, keyed := range []bool{true, false} {
				want := s.visible(keyed)
				if own.Unmet[0].Code == PortTooSlow { // the learnt file knows the server's rate
					want = []string{"port_slow oss3"}
				}
				v := look(t, f, "sm", keyed, learnt[seed])
				if diff := cmp.Diff(want, outline(v.Unmet)); diff != "" || len(v.Unmet) > 1 {
					t.Errorf("keyed is %v:\n%s\n%s", keyed, diff, sentences(v.Unmet))
				}
			}
		})
	}
}

func TestAHealthyFabricCanBeJudgedWithoutALineInTheLogOfOpenSM(t *testing.T) {
	t.Parallel()
	s := newSite(0)
	f := s.start(t)
	hostsAndDefault, _, _ := strings.Cut(s.file, "[[partition]]\npkey = 0x8010")
	logged := len(f.SM.Log())
	v := look(t, f, "standby", false, Question{File: parseFile(t, hostsAndDefault)})
	if grown := f.SM.Log()[logged:]; v.Severity() != finding.OK || len(v.Notes) != 1 || grown != "" {
		t.Errorf("got %+v, and in the log %q", v, grown)
	}

	// A watcher leaves out the questions to which a healthy fabric says no.
	q := Question{File: parseFile(t, s.file)}
	v = Judge(readWith(t, f, "sm", false, live.Options{Needs: Needs(q), Quiet: true}), q)
	var open []string
	for _, entry := range v.Unjudged {
		open = append(open, entry.Code)
	}
	want := []string{Slot0Differs, UnexpectedMember, UnexpectedMember, UnexpectedFull}
	if grown := f.SM.Log()[logged:]; len(v.Unmet) > 0 || !slices.Equal(open, want) || grown != "" {
		t.Errorf("got\n%s%sand in the log %q", sentences(v.Unmet), sentences(v.Unjudged), grown)
	}
}

func TestAPartitionThatShouldBeEmptyUnderOpenSM(t *testing.T) {
	t.Parallel()
	s := newSite(0)
	s.members[0x8030] = map[*lab.Adapter]string{s.Adapter("oss1", 0): "full", s.Adapter("oss2", 0): "limited"}
	s.members[0x8031] = map[*lab.Adapter]string{s.Adapter("oss3", 0): "limited"}
	f := s.start(t)
	const entry = "[[partition]]\npkey = %#x\nipoib = 'none'\n"
	q := Question{File: parseFile(t, s.file+fmt.Sprintf(entry+entry, 0x30, 0x31))}
	want := []string{"unexpected_member 0x8030 oss1", "unexpected_member 0x8030 oss2", "unexpected_member 0x8031 oss3"}
	if v := look(t, f, "sm", true, q); !slices.Equal(outline(v.Unmet), want) || len(v.Unjudged) > 0 {
		t.Errorf("with the key:\n%s%s", sentences(v.Unmet), sentences(v.Unjudged))
	}
	// No path leads to a limited member of a partition that has no full one.
	v := look(t, f, "sm", false, q)
	if !slices.Equal(outline(v.Unmet), want[:2]) || !slices.Contains(outline(v.Unjudged), "unexpected_member 0x8031") {
		t.Errorf("without the key:\n%s%s", sentences(v.Unmet), sentences(v.Unjudged))
	}
}

func TestWhatAPortCannotSeeIsNeitherMetNorUnmetUnderOpenSM(t *testing.T) {
	t.Parallel()
	s := newSite(1)
	f := s.start(t)
	q := Question{File: parseFile(t, s.file)}
	want := func(v *Verdict, codes string) {
		t.Helper()
		var got []string
		for _, entry := range v.Unjudged {
			got = append(got, strings.TrimSpace(entry.Code+" "+entry.PKey))
			if entry.Hint == "" || entry.Reason != MayBeHidden {
				t.Errorf("%+v does not say what would show it", entry)
			}
		}
		if len(v.Unmet) > 0 || strings.Join(got, ", ") != codes {
			t.Errorf("got %q, from\n%s%s", got, sentences(v.Unmet), sentences(v.Unjudged))
		}
	}
	want(look(t, f, "standby", true, q), "not_joined 0x8010, group_below_minimum 0x8010")
	want(look(t, f, "gpu007-0", false, q), "slot0_differs 0x8021") // a limited member of the storage partition

	text, _, err := ibnetdiscover.Parse("topology", strings.NewReader(f.Run("standby", "ibnetdiscover")))
	must(t, err)
	topology := subnet.NewModel(text)
	want(Judge(topology, q), "not_in_partition 0x8010, not_in_partition 0x8021, not_in_partition 0xffff, subnet_managers_missing")
	if v := Judge(topology, Question{File: parseFile(t, learn(t, topology))}); v.Severity() != finding.OK {
		t.Errorf("the file learnt from ibnetdiscover gives %+v", v)
	}

	// A limited member of the default partition sees only the subnet manager.
	f.SetPartitions("Default=0x7fff,ipoib : ALL=limited, SELF=full;")
	f.SM.Sweep()
	hostsOnly, _, _ := strings.Cut(s.file, "[[partition]]")
	for _, keyed := range []bool{true, false} {
		v := look(t, f, "oss1-0", keyed, Question{File: parseFile(t, hostsOnly)})
		want(v, "absent, switches_missing, switch_links_missing")
		if err := Learn(io.Discard, read(t, f, "oss1-0", keyed, LearnNeeds)); !errors.Is(err, ErrPartialView) {
			t.Errorf("learning from a partial view gives %v", err)
		}
		want(look(t, f, "sm", keyed, Question{File: parseFile(t, hostsOnly)}), "")
	}
}

func TestAMissingStandbyAndATooLargeMTUUnderOpenSM(t *testing.T) {
	t.Parallel()
	s := newSite(0)
	s.flags[storage] += ",mtu=5"
	s.plant(MTUTooSmall, storage, s.hostsIn(storage)...)
	s.file = strings.Replace(s.file, "subnet_managers = 1", "subnet_managers = 2", 1)
	s.plant(SubnetManagersMissing, 0)
	f := s.start(t)
	s.check(t, f, false)

	f.StartStandby()
	f.SM.Sweep()
	delete(s.planted, SubnetManagersMissing)
	s.check(t, f, true)
}
