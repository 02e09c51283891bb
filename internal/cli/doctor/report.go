package doctor

import (
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/stepmgr/stepmgr/internal/base/format/quantity"
	"github.com/stepmgr/stepmgr/internal/base/format/safetext"
	"github.com/stepmgr/stepmgr/migrate"
)

// A Report is the result of an examination.
type Report struct {
	Mode migrate.Mode `json:"mode"`
	// Healthy is false if any finding is an error.
	Healthy  bool      `json:"healthy"`
	Findings []Finding `json:"findings"`
	Checks   []Result  `json:"checks"`
	Promises []Promise `json:"promises"`
}

// A Finding is a problem or a notable fact that a check has found.
type Finding struct {
	Check    string   `json:"check"`
	Code     Code     `json:"code"`
	Severity Severity `json:"severity"`
	Message  string   `json:"message"`
	// Fix is a shell command that corrects the problem, or that shows how to correct it.
	Fix string `json:"fix"`
}

// A Result sums up one check.
type Result struct {
	Name string `json:"name"`
	// Status is the severity of the check's worst finding.
	Status  Severity `json:"status"`
	Summary string   `json:"summary"`
}

func newReport(mode migrate.Mode) Report {
	return Report{Mode: mode, Healthy: true, Findings: []Finding{}, Checks: []Result{}, Promises: []Promise{}}
}

func (r *Report) add(name string, o outcome) {
	order := []Severity{OK, Info, Warning, Error}
	worst := 0
	for _, finding := range o.findings {
		finding.Check = name
		r.Findings = append(r.Findings, finding)
		worst = max(worst, slices.Index(order, finding.Severity))
	}
	if o.summary == "" {
		o.summary = quantity.FormatCount(len(o.findings), "finding")
	}
	r.Checks = append(r.Checks, Result{Name: name, Status: order[worst], Summary: o.summary})
	r.Promises = append(r.Promises, o.promises...)
	r.Healthy = r.Healthy && order[worst] != Error
}

// Write lays the report out for people. Each finding's line starts with its
// severity and code, for scripts that have no JSON parser.
func (r Report) Write(out io.Writer) error {
	var text strings.Builder
	for _, c := range r.Checks {
		fmt.Fprintf(&text, "%-12s %-8s %s\n", c.Name, c.Status, safetext.Line(c.Summary))
	}
	if len(r.Promises) > 0 {
		text.WriteString("\n")
	}
	for _, p := range r.Promises {
		fmt.Fprintf(&text, "%d. %s: %s (%s)\n", p.Number, p.Name, p.Status, p.Mechanism)
	}
	tally := map[Severity]int{}
	for _, f := range r.Findings {
		tally[f.Severity]++
		fmt.Fprintf(&text, "\n%s %s: %s\n", f.Severity, f.Code, safetext.Line(f.Message))
		if f.Fix != "" {
			fmt.Fprintf(&text, "  fix: %s\n", safetext.Line(f.Fix))
		}
	}
	verdict := "healthy"
	if !r.Healthy {
		verdict = "not healthy"
	}
	fmt.Fprintf(&text, "\nThe node is %s and %s: %s, %s.\n", r.Mode, verdict, quantity.FormatCount(tally[Error], "error"), quantity.FormatCount(tally[Warning], "warning"))
	_, err := io.WriteString(out, text.String())
	return err
}
