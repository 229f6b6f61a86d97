package mcast

import (
	"os"
	"regexp"
	"testing"
)

// declared returns the values of the constants of a type.
func declared(t *testing.T, typeName string) (values []string) {
	source, err := os.ReadFile("decision.go")
	if err != nil {
		t.Fatal(err)
	}
	for _, match := range regexp.MustCompile(`\w +`+typeName+` = "(\w+)"`).FindAllSubmatch(source, -1) {
		values = append(values, string(match[1]))
	}
	return values
}

func TestEveryReasonAndWarningHasOneRow(t *testing.T) {
	all := declared(t, "Reason")
	for _, r := range all {
		if _, ok := reasons[Reason(r)]; !ok || len(all) != len(reasons) {
			t.Errorf("%s: %d reasons, and %d rows", r, len(all), len(reasons))
		}
	}
	codes := declared(t, "WarningCode")
	for _, code := range codes {
		if !WarningSet(0).With(WarningCode(code)).Has(WarningCode(code)) {
			t.Errorf("%s has no row, or no bit in a WarningSet", code)
		}
	}
	if len(all) == 0 || len(codes) != len(warnings) {
		t.Errorf("%d reasons; %d warnings, and %d rows", len(all), len(codes), len(warnings))
	}
}

func TestTraitsFitTheDecision(t *testing.T) {
	for _, row := range rows {
		s := after(row.changes)
		d := Decide(s.Facts, s.Policy)
		traits := d.Reason.Traits()
		if d.Action == Skip && !traits.unknown || d.Action == Refuse && !traits.Stuck || traits.out && NeedsSA(s.Facts, s.Policy) {
			t.Errorf("%s has the traits %+v", row.want, traits)
		}
	}
}
