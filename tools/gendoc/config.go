package main

import "strings"

// A setting is one key of the sample configuration.
type setting struct{ key, value, meaning string }

// parseSample reads packaging/stepmgr.yaml, in which "#" comments out a line
// and "##" explains the key that follows.
func parseSample(text string) (settings []setting) {
	var section string
	var meaning []string
	for line := range strings.SplitSeq(text, "\n") {
		if prose, isProse := strings.CutPrefix(line, "##"); isProse {
			meaning = append(meaning, strings.TrimSpace(prose))
			continue
		}
		key, value, _ := strings.Cut(strings.TrimPrefix(line, "#"), ":")
		if nested, isNested := strings.CutPrefix(key, "  "); isNested {
			key = section + "." + nested
		} else {
			section = key
		}
		if value != "" {
			settings = append(settings, setting{key, strings.TrimSpace(value), strings.Join(meaning, " ")})
		}
		meaning = nil
	}
	return settings
}

func configPage(settings []setting) *page {
	p := &page{name: "stepmgr.yaml", section: 5, summary: "Settings of the job and step manager"}
	p.heading("SYNOPSIS")
	p.verbatim("/etc/stepmgr/stepmgr.yaml\n$XDG_CONFIG_HOME/stepmgr/stepmgr.yaml")
	p.heading("DESCRIPTION")
	p.prose(`The first file is read by the system's manager, the second by a user's own. Both
are optional. A key such as defaults.grace is written in its section:

  defaults:
    grace: 30s

Durations need a unit, as in 500ms, 90s or 1h30m. An unknown key or a bad value
is refused by name. "stepmgr daemon --check" checks the file, and "systemctl reload
stepmgr" applies it; a reload that fails keeps the old settings.`)
	p.heading("KEYS")
	for _, s := range settings {
		p.item(s.key, "", s.meaning+" Default: "+s.value+".")
	}
	p.heading("SEE ALSO")
	p.prose("stepmgr(1), stepmgr-daemon(1)")
	return p
}
