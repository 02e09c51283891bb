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
	p.verbatim("/etc/stepmgr/stepmgr.yaml\n/etc/stepmgr/stepmgr.d/*.yaml\n$XDG_CONFIG_HOME/stepmgr/stepmgr.yaml\n$XDG_CONFIG_HOME/stepmgr/stepmgr.d/*.yaml")
	p.heading("DESCRIPTION")
	p.prose(`The system's manager reads the files in /etc, and a user's own reads the others. All
are optional. The drop-ins in stepmgr.d are read after the file, in the order of
their names. The last value of a key counts, and a list is replaced as a whole.

A key such as defaults.grace is written in its section:

  defaults:
    grace: 30s

Durations need a unit, as in 500ms, 90s or 1h30m. An unknown key or a bad value
is refused by name. "stepmgr daemon --check" checks the settings, and "systemctl reload
stepmgr" applies it; a reload that fails keeps the old settings.`)
	p.heading("KEYS")
	for _, s := range settings {
		p.item(s.key, "", s.meaning+" Default: "+s.value+".")
	}
	p.heading("ENVIRONMENT")
	p.prose(`A variable in the manager's environment overrides a key of the files. Its name is
STEPMGRD_ and the key in capitals, with _ for the dot: STEPMGRD_DEFAULTS_GRACE=30s.
A list is written in YAML, in brackets. A variable with that prefix that names no
key is refused. A manager that is started on demand ignores these variables.`)
	p.heading("SEE ALSO")
	p.prose("stepmgr(1), stepmgr-daemon(1)")
	return p
}
