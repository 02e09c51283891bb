package main

import (
	"fmt"
	"strings"
)

// A page is a man page that is being built.
type page struct {
	name    string
	section int
	summary string
	body    strings.Builder
}

func (p *page) file() string { return fmt.Sprintf("%s.%d", p.name, p.section) }

// render leaves the date out, so that builds are reproducible.
func (p *page) render(version string) string {
	return fmt.Sprintf(".TH %s %d \"\" \"stepmgr %s\"\n.nh\n.ad l\n.SH NAME\n%s \\- %s\n%s",
		escape(strings.ToUpper(p.name)), p.section, version, escape(p.name), escape(p.summary), &p.body)
}

func (p *page) heading(title string) { fmt.Fprintf(&p.body, ".SH %s\n", title) }

// prose adds paragraphs that roff may reflow. A paragraph with indented lines is kept as it is.
func (p *page) prose(text string) {
	for paragraph := range strings.SplitSeq(text, "\n\n") {
		if strings.Contains("\n"+paragraph, "\n ") {
			p.verbatim(paragraph)
		} else {
			fmt.Fprintf(&p.body, ".PP\n%s\n", escape(paragraph))
		}
	}
}

func (p *page) verbatim(text string) { fmt.Fprintf(&p.body, ".PP\n.nf\n%s\n.fi\n", escape(text)) }

func (p *page) item(term, argument, text string) {
	fmt.Fprintf(&p.body, ".TP\n\\fB%s\\fR", escape(term))
	if argument != "" {
		fmt.Fprintf(&p.body, ` \fI%s\fR`, escape(argument))
	}
	fmt.Fprintf(&p.body, "\n%s\n", escape(text))
}

var special = strings.NewReplacer(`\`, `\e`, "-", `\-`, "'", `\(aq`, "`", `\(ga`, "…", "...")

func escape(text string) string {
	// roff would read a line that begins with a dot as a request.
	return strings.ReplaceAll("\n"+special.Replace(text), "\n.", "\n\\&.")[1:]
}
