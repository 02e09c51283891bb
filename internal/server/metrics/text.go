package metrics

import (
	"bufio"
	"fmt"
	"strconv"
	"strings"
)

const contentType = "text/plain; version=0.0.4; charset=utf-8"

type kind string

const (
	gauge     kind = "gauge"
	counter   kind = "counter"
	histogram kind = "histogram"
)

type label struct{ name, value string }

// A page is one answer in Prometheus's text format. It is written as it is made,
// and Flush reports the first error.
type page struct {
	*bufio.Writer
	// name is the name of the current family. heading is written before the family's first sample.
	name, heading string
}

// family begins a metric family. A family that gets no sample is left out of the page.
func (p *page) family(name string, k kind, help string) {
	p.name = "stepmgr_" + name
	p.heading = fmt.Sprintf("# HELP %s %s\n# TYPE %[1]s %[3]s\n", p.name, help, k)
}

func (p *page) sample(value float64, labels ...label) { p.part("", value, labels...) }

// part writes a sample whose name has a suffix, as those of a histogram do.
func (p *page) part(suffix string, value float64, labels ...label) {
	line := p.heading + p.name + suffix
	p.heading = ""
	separator := "{"
	for _, l := range labels {
		line += separator + l.name + `="` + escape(l.value) + `"`
		separator = ","
	}
	if len(labels) > 0 {
		line += "}"
	}
	_, _ = p.WriteString(line + " " + strconv.FormatFloat(value, 'f', -1, 64) + "\n")
}

func escape(value string) string {
	value = strings.ReplaceAll(value, `\`, `\\`)
	value = strings.ReplaceAll(value, `"`, `\"`)
	return strings.ReplaceAll(value, "\n", `\n`)
}
