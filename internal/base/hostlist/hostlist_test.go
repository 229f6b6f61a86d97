package hostlist

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
)

func TestExpand(t *testing.T) {
	for list, want := range map[string]string{
		"n[3,7-9],login":                "n3 n7 n8 n9 login",
		"NODELIST\nn[1-2]\n":            "n1 n2",
		"HOSTNAMES n1":                  "n1",
		"n6,n6.hall1,n6.Hall1.org.":     "n6 n6.hall1 n6.Hall1.org.",
		"n[9-11]":                       "n9 n10 n11",
		"n[098-100]":                    "n098 n099 n100",
		"n[08-9,1,01]":                  "n08 n09 n1 n01",
		"r[1-2]n[1,5]-ib.example.org":   "r1n1-ib.example.org r1n5-ib.example.org r2n1-ib.example.org r2n5-ib.example.org",
		"[1-2][0-1]":                    "10 11 20 21",
		"n2,n[1-3],n1":                  "n2 n1 n3",
		"\ufeffa\r\n\r\n b,\tc,,d\r\n":  "a b c d",
		"a\u00a0n[1, 3]":                "a n1 n3",
		"n[12345678901-12345678902]":    "n12345678901 n12345678902",
		"n[9223372036854775807],allium": "n9223372036854775807 allium",
	} {
		if got, err := Expand(list); err != nil || strings.Join(got, " ") != want {
			t.Errorf("%q: got %q, %v; want %s", list, got, err, want)
		}
	}
}

func TestExpandNamesTheMistake(t *testing.T) {
	for cause, lists := range map[string][]string{
		"names no host":  {"", " ,\r\n", "\ufeff", "NODELIST\n"},
		"not closed":     {"n[1-3", "n[1,m[2]", "n[[1]]"},
		"has no [":       {"n1]", "n[1]]"},
		"not a number":   {"n[]", "n[1,]", "n[a-c]", "n[1-]", "n[-1]", "n[+1]", "n[1-2-3]", "n[1 2]", "n[99999999999999999999]"},
		"backwards":      {"n[9-1]"},
		"letter":         {"n1;id", "$(id)", "n[1-2]`id`", "-n1", "n*", "n1\x1b[0]", "ñ1", "#n1"},
		"first dot":      {"n6.hall1,n6.hall2", "n6 N6.hall[1-2]", "n6.a n6.a.x n6.a.y"},
		"sinfo -ho":      {"NODELIST NODES PARTITION STATE\nn1 1 batch idle"},
		"like a key":     {"0x5ec7e7", "sa_key 1", "00c0ffee5ec7e701", "n1 54321098765432101"},
		"every node":     {"n1,ALL"},
		"UTF-16":         {"\xff\xfen\x001\x00"},
		"253 characters": {strings.Repeat("n", 254), strings.Repeat("[1]", 100_000)},
		"200,000 names": {
			"n[0-200000]", "n[1-200000],m", "a[1-999]b[1-999]", "n[0-9223372036854775807,0-9223372036854775807]",
			"n" + strings.Repeat("[0-65535]", 4),
		},
	} {
		for _, list := range lists {
			if _, err := Expand(list); err == nil || !strings.Contains(err.Error(), cause) || len(err.Error()) > 200 {
				t.Errorf("%.40q: got %v, want %q", list, err, cause)
			}
		}
	}
	if names, err := Expand("n[1-200000]"); len(names) != MaxNames {
		t.Errorf("at the limit: got %d names, %v", len(names), err)
	}
}

func TestKey(t *testing.T) {
	for name, want := range map[string]string{"OSS01.example.org": "oss01", "oss01-ib": "oss01-ib", "": ""} {
		if got := Key(name); got != want {
			t.Errorf("%q: got %q, want %q", name, got, want)
		}
	}
}

func TestFold(t *testing.T) {
	for names, want := range map[string]string{
		"n9 n3 n7 n8 n3":            "n[3,7-9]",
		"n9 n10 n11":                "n[9-11]",
		"n099 n100 n098":            "n[098-100]",
		"n1 n01 n02":                "n[1,01-02]",
		"n n1 n2 login":             "login,n,n[1-2]",
		"r1n1 r1n2 r2n1 n1-ib 7 8":  "7,8,n1-ib,r1n[1-2],r2n1",
		"n12345678901 n12345678902": "n12345678901,n12345678902",
	} {
		if got := Fold(strings.Fields(names)); got != want {
			t.Errorf("%s: got %s, want %s", names, got, want)
		}
	}
}

func TestNamesWithASuffixAreFoldedForPeople(t *testing.T) {
	const want = "login,n[1-2],n[01-03]-ib,r2-ib and 1 port with no host name"
	if got := Describe([]string{"n02-ib", "n01-ib", "n1", "r2-ib", "", "n03-ib", "login", "n2"}); got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

func TestAListExpandsToItsNames(t *testing.T) {
	for seed := range uint64(300) {
		random := rand.New(rand.NewPCG(seed, 0))
		var names []string
		for range 1 + random.IntN(80) {
			format := []string{"n%d", "n%02d", "n%03d", "gpu-%d", "r1n%d", "n%d.ib"}[random.IntN(6)]
			names = append(names, fmt.Sprintf(format, []int{0, 95}[random.IntN(2)]+random.IntN(12)))
		}
		want := slices.Compact(slices.Sorted(slices.Values(names)))
		for _, list := range []string{Fold(names), Describe(names)} {
			got, err := Expand(list)
			if slices.Sort(got); !slices.Equal(got, want) {
				t.Fatalf("seed %d: %s is %q, %v, not %q", seed, list, got, err, want)
			}
		}
	}
}

func FuzzExpand(f *testing.F) {
	f.Add("r[1-2]n[08-10,3]-ib, login\r\n")
	f.Fuzz(func(t *testing.T, list string) {
		names, err := Expand(list)
		if err != nil {
			return
		}
		again, err := Expand(Fold(names))
		slices.Sort(names)
		slices.Sort(again)
		if !slices.Equal(names, again) || slices.ContainsFunc(names, func(name string) bool { return !IsName(name) }) {
			t.Errorf("%q gives %q, which folds to %q, %v", list, names, again, err)
		}
	})
}

func TestBareKeepsWhatIsPartOfAName(t *testing.T) {
	for host, want := range map[string]string{"OSS01-IB0.example.org": "oss01", "ib-oss01": "oss01", "oss01ib": "oss01", "carib": "carib", "ibis-1": "ibis-1", "oss01-ibm": "oss01-ibm", "ib": "ib"} {
		if got := Bare(host); got != want {
			t.Errorf("%s is %s, want %s", host, got, want)
		}
	}
}

func TestAddressesAreNoHostNames(t *testing.T) {
	if _, err := Expand("n1,10.0.0.[1-9]"); err == nil || !strings.Contains(err.Error(), "address") {
		t.Error(err)
	}
}
