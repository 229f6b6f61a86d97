package plan

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"ipoib-agent/internal/text"
	"ipoib-agent/rate"
)

// What is to be pasted starts in the first column, and is valid as it stands.

// rules writes the changes to partitions.conf that give the suggested rates.
func (t textWriter) rules() {
	changed := slices.DeleteFunc(slices.Clone(t.partitions), func(part *partition) bool {
		return part.suggested == 0 || part.suggested == part.configured()
	})
	if len(changed) == 0 {
		return
	}
	t.paragraphf("", "For the SM, in %s. A new rate takes a restart of the SM: "+
		"SIGHUP does not change a group that has members.",
		text.Clean(cmp.Or(t.configName, "partitions.conf")))
	t.linef("")
	for _, part := range changed {
		rule := text.Clean(part.Rewrite(part.suggested))
		switch {
		case part.Line() == 0:
			t.linef("# %v: add this rule", part.suggested)
		case strings.HasSuffix(rule, ";"):
			t.linef("# %v: replace the rule on line %d", part.suggested, part.Line())
		default:
			t.linef("# %v: replace the rule on line %d, up to its colon", part.suggested, part.Line())
		}
		t.linef("%s", rule)
	}
}

// agentConfig writes the agent's settings for the suggested rates.
func (t textWriter) agentConfig() {
	first := true
	for _, part := range t.partitions {
		if part.suggested == 0 {
			continue
		}
		if first {
			t.paragraphf("", "For the agent, in config.toml on the hosts of each partition. "+
				"Change the SM first: the agent refuses a group that is below its minimum.")
			first = false
		}
		t.linef("\n[[group]]  # %s\npkey = %v\nmin_group_rate = %g", part.Name, part.PKey, part.suggested.Gbps())
	}
}

func withCode(r rate.Rate) string { return fmt.Sprintf("%v (rate=%d)", r, uint8(r)) }
