package among

import (
	"cmp"
	"fmt"
	"io"
	"slices"

	"ipoib-agent/internal/base/hostlist"
	"ipoib-agent/internal/base/page"
	"ipoib-agent/internal/base/text"
	"ipoib-agent/internal/fabric/hostset"
)

// WriteText writes the report for a person. The first line is the summary, which is never wrapped, because a
// monitoring system shows only that line.
func (r *Report) WriteText(w io.Writer) error {
	p := page.New(w)
	p.Linef("%s", r.Summary)
	r.grid.write(p)
	writeFaults(p, fold(r.Faults), func(f Fault) string { return marks[f.Reason] + " " + f.Reason })
	writeFaults(p, fold(r.Unjudged), func(Fault) string { return cellUnjudged + " unjudged" })
	for _, note := range r.Notes[:min(len(r.Notes), page.MostRows)] {
		p.Paragraphf("", "Note: %s.", note)
	}
	if len(r.Notes) > page.MostRows {
		p.Paragraphf("", "Notes: %s.", text.Unlisted(len(r.Notes)-page.MostRows))
	}
	return p.Close()
}

// writeFaults prints groups of faults. If consecutive groups have the same hint, it is printed only once, after the
// last of them.
func writeFaults(p *page.Page, all []likeFaults, title func(Fault) string) {
	shown := all[:min(len(all), page.MostRows)]
	for i, like := range shown {
		if i == 0 || shown[i-1][0].Hint != like[0].Hint {
			p.Linef("")
		}
		p.Wrapf("", "%s: %s", title(like[0]), like.sentence())
		if i == len(shown)-1 || shown[i+1][0].Hint != like[0].Hint {
			p.Hint("  ", like[0].Hint)
		}
	}
	if len(all) > len(shown) {
		p.Paragraphf("", "%s", text.Unlisted(len(all)-len(shown)))
	}
}

// likeFaults are faults with the same reason, message and hint, which the report merges into one sentence.
type likeFaults []Fault

// fold groups the faults that have the same reason, message and hint, and that affect the same rails on each of their
// hosts.
func fold(faults []Fault) []likeFaults {
	type saying struct{ reason, message, hint string }
	type ofHost struct {
		saying
		host string
	}
	type ofRails struct {
		saying
		rails string
	}
	railsOf := map[ofHost][]string{}
	for _, f := range faults {
		key := ofHost{saying{f.Reason, f.Message, f.Hint}, f.Host}
		railsOf[key] = append(railsOf[key], f.rail)
	}
	var all []likeFaults
	positions := map[ofRails]int{}
	for _, f := range faults {
		key := ofRails{saying: saying{f.Reason, f.Message, f.Hint}}
		if !f.isSentence {
			key.rails = fmt.Sprint(railsOf[ofHost{key.saying, f.Host}])
		}
		at, found := positions[key]
		if !found {
			at = len(all)
			positions[key] = at
			all = append(all, nil)
		}
		all[at] = append(all[at], f)
	}
	slices.SortStableFunc(all, func(a, b likeFaults) int { return cmp.Compare(a[0].Reason, b[0].Reason) })
	return all
}

// subject names the hosts and their rails: "gpu[003,019] mlx5_3".
func (like likeFaults) subject() string {
	var hosts, rails []string
	for _, f := range like {
		hosts = append(hosts, f.Host)
		if f.rail != "" && !slices.Contains(rails, f.rail) {
			rails = append(rails, f.rail)
		}
	}
	if rails == nil {
		return foldHosts(slices.Compact(hosts))
	}
	slices.SortFunc(rails, hostset.CompareRails)
	return foldHosts(slices.Compact(hosts)) + " " + hostlist.Describe(rails)
}

func (like likeFaults) sentence() string {
	first := like[0]
	switch {
	case first.Host == "" || first.isSentence:
		return first.Message
	case len(like) == 1 && first.Switch != "":
		return fmt.Sprintf("%s (%s port %d): %s", like.subject(), first.Switch, first.SwitchPort, first.Message)
	}
	return fmt.Sprintf("%s: %s", like.subject(), first.Message)
}
