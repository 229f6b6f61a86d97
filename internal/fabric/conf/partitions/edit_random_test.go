package partitions

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"ipoib-agent/sa"
)

const (
	randomSM    = sa.GUID(0xa1)
	neverListed = sa.GUID(0x7e57ab1e5eed)
)

var (
	randomPorts = []sa.GUID{randomSM, 0xa2, 0xa3, 0xa4, 0xa5}
	randomPKeys = []sa.PKey{sa.DefaultPKey, 0x8001, 0x8002, 0x8003}
)

// The plan's tests put OpenSM in the place of Tables, for fewer files.
func TestRandomEditsDoWhatIsAskedAndNoMore(t *testing.T) {
	const seeds = 1000
	refused := 0
	for seed := range uint64(seeds) {
		random := rand.New(rand.NewPCG(seed, 29))
		before := mustParse(t, messyFile(random))
		changes := randomChanges(random, before)
		edit, err := before.Edit(randomSM, changes...)
		if err != nil && strings.Contains(err.Error(), "slot 0") && movesSlot0OfAll(changes) {
			refused++
			continue
		}
		if err != nil {
			t.Fatalf("seed %d: %v\n%s\n%s", seed, err, before.text, wordChanges(changes))
		}
		for _, fault := range faultsOf(edit, changes) {
			t.Fatalf("seed %d: %s\n%s\n%s\n%s", seed, fault, before.text, wordChanges(changes), edit.After.text)
		}
	}
	if refused > seeds/100 {
		t.Errorf("%d edits were refused", refused)
	}
}

// FuzzEditOfMembers requires the same of any file that can be edited at all.
func FuzzEditOfMembers(f *testing.F) {
	for seed := range uint64(20) {
		f.Add(messyFile(rand.New(rand.NewPCG(seed, 1))), seed)
	}
	f.Fuzz(func(t *testing.T, conf string, seed uint64) {
		before, err := parse(conf)
		if err != nil {
			return
		}
		changes := randomChanges(rand.New(rand.NewPCG(seed, 2)), before)
		edit, err := before.Edit(randomSM, changes...)
		if err != nil {
			return
		}
		for _, fault := range faultsOf(edit, changes) {
			t.Fatalf("%s\n%s\n%s", fault, wordChanges(changes), edit.After.text)
		}
	})
}

// movesSlot0OfAll reports whether an ALL goes, which can bring back the claim of an earlier ALL.
func movesSlot0OfAll(changes []Change) bool {
	return slices.ContainsFunc(changes, func(c Change) bool { return c.Others != nil && *c.Others == NotMember })
}

func wordChanges(changes []Change) string {
	var b strings.Builder
	for _, c := range changes {
		fmt.Fprintf(&b, "%v: %v, others %v, in slot 0: %t\n", c.PKey, c.Ports, c.Others, c.OthersInSlot0)
	}
	return b.String()
}

func faultsOf(edit *Edit, changes []Change) (faults []string) {
	failf := func(format string, args ...any) { faults = append(faults, fmt.Sprintf(format, args...)) }
	old, got := edit.Before.Tables(randomSM), edit.After.Tables(randomSM)
	for _, guid := range append(randomPorts, neverListed) {
		slot0 := old.Slot0(guid)
		for _, pkey := range randomPKeys {
			want := old.Roster(pkey).Of(guid)
			if i := slices.IndexFunc(changes, func(c Change) bool { return c.PKey == pkey }); i >= 0 {
				port := portAfter(changes[i], guid, want)
				want = port.Membership
				if port.Slot0 {
					slot0 = pkey
				}
				if failover := edit.After.Tables(neverListed + 1).Roster(pkey).Of(guid); changes[i].Others != nil && failover != want {
					failf("after a failover, %v is %v in %v", guid, failover, pkey)
				}
			}
			if is := got.Roster(pkey).Of(guid); is != want {
				failf("%v is %v in %v, want %v", guid, is, pkey, want)
			}
		}
		if got.Roster(slot0).Of(guid) != NotMember && got.Slot0(guid) != slot0 {
			failf("%v has %v in slot 0, want %v", guid, got.Slot0(guid), slot0)
		}
	}
	for _, p := range edit.Before.Partitions {
		if after := edit.After.Find(p.PKey); outcomeOf(p).Group != outcomeOf(after).Group {
			failf("the group of %v has changed", p.PKey)
		}
	}
	for _, kept := range []string{"# this remark must stay", "# n3", "mgid="} {
		if strings.Count(edit.After.text, kept) != strings.Count(edit.Before.text, kept) {
			failf("%q is lost", kept)
		}
	}
	if patched(edit) != edit.After.text {
		failf("the diff makes another file")
	}
	if again, err := edit.After.Edit(randomSM, changes...); err != nil || !again.IsEmpty() {
		failf("a second edit has more to do: %v", err)
	}
	return faults
}

func portAfter(c Change, guid sa.GUID, old Membership) Port {
	if i := slices.IndexFunc(c.Ports, func(port Port) bool { return port.GUID == guid }); i >= 0 {
		return c.Ports[i]
	}
	if c.Others != nil {
		return Port{Membership: *c.Others, Slot0: c.OthersInSlot0}
	}
	return Port{Membership: old}
}

func randomChanges(random *rand.Rand, file *Config) (changes []Change) {
	slotOf := map[sa.GUID]sa.PKey{}
	for _, guid := range randomPorts {
		slotOf[guid] = oneOf(random, 0, oneOf(random, randomPKeys...))
	}
	for _, pkey := range randomPKeys {
		change := Change{PKey: pkey}
		least := file.Tables(0).Roster(pkey).Of(neverListed)
		if random.IntN(2) == 0 {
			least = oneOf(random, NotMember, NotMember, Limited, Full)
			if pkey == sa.DefaultPKey {
				least = max(least, Limited)
			}
			change.Others = new(least)
		}
		for _, guid := range randomPorts {
			port := Port{GUID: guid, Comment: oneOf(random, "", "n1 mlx5_0")}
			port.Membership = max(oneOf(random, NotMember, Limited, Full), min(least, Limited))
			if pkey == sa.DefaultPKey && guid == randomSM {
				port.Membership = Full
			}
			port.Slot0 = slotOf[guid] == pkey && port.Membership != NotMember
			if change.Others != nil || random.IntN(2) == 0 {
				change.Ports = append(change.Ports, port)
			}
		}
		if random.IntN(3) > 0 {
			changes = append(changes, change)
		}
	}
	// Now and then, a single partition is to be in slot 0 of every port.
	if len(changes) == 1 && changes[0].Others != nil && *changes[0].Others != NotMember {
		changes[0].OthersInSlot0 = true
	}
	return changes
}

func messyFile(random *rand.Rand) string {
	var conf strings.Builder
	for range random.IntN(7) {
		fmt.Fprintf(&conf, "p=%v%s", oneOf(random, randomPKeys...), oneOf(random, "", "", ",indx0", ", ipoib", ",defmember=full"))
		conf.WriteString(oneOf(random, ":", " : ", " :\n\t", ":\n\tmgid=ff12::1,sl=0\n\t"))
		for n := 1 + random.IntN(5); n > 0; n-- {
			entry := oneOf(random, randomPorts...).String()
			if random.IntN(4) == 0 {
				entry = oneOf(random, "ALL", "ALL_CAS", "SELF", "SELF", "ALL_SWITCHES", "NONE")
			}
			conf.WriteString(entry + oneOf(random, "", "=full", " = limited"))
			if n > 1 {
				conf.WriteString(oneOf(random, ",", " , ", ",\n\t", "\n", ",,", ", # n2 mlx5_0\n  ", " # this remark must stay\n", "\nmgid=ff12::2,\n"))
			}
		}
		conf.WriteString(oneOf(random, ";\n", " ;\n\n", "; ", ",;\n", "; # n3\n", "; # this remark must stay\n"))
	}
	return strings.TrimRight(conf.String(), oneOf(random, "", "", "\n", "\n; "))
}

func oneOf[T any](random *rand.Rand, choices ...T) T { return choices[random.IntN(len(choices))] }
