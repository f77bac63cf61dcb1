// Package doctortest reads the report of xsctl doctor in a test.
package doctortest

import (
	"encoding/json"
	"slices"
	"strings"
	"testing"

	"github.com/xensock/xensock/internal/admin/doctor"
)

// A Report is the output of xsctl doctor --json.
type Report struct {
	t      *testing.T
	text   string
	checks []doctor.Check
	link   *doctor.Link
}

// Read also checks that all but ok has a cure, and that the verdicts agree with
// whether the command failed.
func Read(t *testing.T, output string, failed bool) Report {
	t.Helper()
	var parsed struct {
		Healthy bool
		Checks  []doctor.Check
		Link    *doctor.Link
	}
	// Standard error may follow.
	if err := json.NewDecoder(strings.NewReader(output)).Decode(&parsed); err != nil {
		t.Fatalf("%v:\n%s", err, output)
	}
	r := Report{t, output, parsed.Checks, parsed.Link}
	if parsed.Healthy == failed || r.broken() != failed {
		t.Errorf("the command's failure is %v:\n%s", failed, output)
	}
	for _, c := range r.checks {
		if (c.Result == doctor.OK) != (c.Cure == "") {
			t.Errorf("only a fault has a cure, and each does: %+v", c)
		}
	}
	return r
}

func (r Report) broken() bool {
	return slices.ContainsFunc(r.checks, func(c doctor.Check) bool { return c.Result == doctor.Broken })
}

// Healthy checks that nothing is broken.
func (r Report) Healthy() Report {
	r.t.Helper()
	if r.broken() {
		r.t.Errorf("something is broken:\n%s", r.text)
	}
	return r
}

// Finds checks for a result whose subject, detail and cure have all the phrases.
func (r Report) Finds(name string, result doctor.Result, phrases ...string) Report {
	r.t.Helper()
	for _, c := range r.checks {
		lacks := func(phrase string) bool { return !strings.Contains(c.Subject+" "+c.Detail+" "+c.Cure, phrase) }
		if c.Name == name && c.Result == result && !slices.ContainsFunc(phrases, lacks) {
			return r
		}
	}
	r.t.Errorf("want %s to be %s with %q:\n%s", name, result, phrases, r.text)
	return r
}

// Link returns what --peer has measured, and ends the test if that is nothing.
func (r Report) Link() doctor.Link {
	r.t.Helper()
	if r.link == nil {
		r.t.Fatalf("no link was measured:\n%s", r.text)
	}
	return *r.link
}
