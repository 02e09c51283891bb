package slurmconf

import "fmt"

// A Result is the configuration for one node, with a report on how it was derived.
type Result struct {
	Node string `json:"node"`
	// YAML depends on the settings alone, not on how their files are named or saved.
	YAML     string    `json:"yaml"`
	Files    []File    `json:"files"`
	Findings []Finding `json:"findings"`
	Warnings []Warning `json:"warnings"`
}

// A File is an input file. The files that it includes were read as a part of it.
type File struct {
	Path string `json:"path"`
	Kind Kind   `json:"kind"`
}

// A Verdict says what became of a key.
type Verdict string

// The verdicts.
const (
	CarriedOver   Verdict = "carried-over"
	Different     Verdict = "different"
	WithoutEffect Verdict = "without-effect"
	Obsolete      Verdict = "obsolete"
)

// A Finding is the verdict on one key. Line is 0 for one of Slurm's defaults, and Key is
// empty for an entry of the allowed-devices file.
type Finding struct {
	Position
	Key     string  `json:"key"`
	Value   string  `json:"value"`
	Verdict Verdict `json:"verdict"`
	Note    string  `json:"note"`
}

// A Warning is something to check before the configuration is used.
type Warning struct {
	Position
	Message string `json:"message"`
}

// A Position is a line of a file, or the whole file if Line is 0.
type Position struct {
	File string `json:"file"`
	Line int    `json:"line"`
}

func (p Position) String() string {
	if p.Line == 0 {
		return p.File
	}
	return fmt.Sprintf("%s:%d", p.File, p.Line)
}

func (p Position) fault(problem error) error { return fmt.Errorf("%s: %w", p, problem) }

// A judgement is a verdict with its reason.
type judgement struct {
	verdict Verdict
	note    string
}

func (r *Result) find(s setting, j judgement) {
	r.Findings = append(r.Findings, Finding{Position: s.Position, Key: s.key, Value: s.value, Verdict: j.verdict, Note: j.note})
}

func (r *Result) warn(at Position, message string) {
	r.Warnings = append(r.Warnings, Warning{Position: at, Message: message})
}
