package slurmconf

import (
	"fmt"
	"path/filepath"
	"strings"
)

// A Kind is one of the formats that Import reads.
type Kind string

// The kinds. An Empty file has only comments and blank lines.
const (
	Cgroup         Kind = "cgroup.conf"
	Gres           Kind = "gres.conf"
	Slurm          Kind = "slurm.conf"
	AllowedDevices Kind = "allowed-devices"
	Empty          Kind = "empty"
)

// kind tells a file's format from its first line, which is enough because the formats share no key.
func (s source) kind() (Kind, error) {
	if s.isSlurmConf {
		return Slurm, nil
	} else if len(s.lines) == 0 {
		// An empty cgroup.conf still means Slurm's defaults, and can be recognised only by its name.
		if filepath.Base(s.path) == string(Cgroup) {
			return Cgroup, nil
		}
		return Empty, nil
	}
	if err := refuseForeign(s.lines); err != nil {
		return "", err
	}
	first := s.lines[0]
	if strings.HasPrefix(first.text, "/") {
		return AllowedDevices, nil
	}
	settings, err := first.settings()
	if err != nil {
		return "", err
	}
	if kind, known := kindOfKey(settings[0]); known {
		return kind, nil
	} else if file := fileOfKey(settings[0].name()); file != "" {
		return "", settings[0].belongsIn(file)
	}
	return "", first.fault(fmt.Errorf("%.80s is a key of neither cgroup.conf nor gres.conf, and nothing marks this file as a slurm.conf; correct it, or leave this file out", settings[0].key))
}

func (s setting) belongsIn(file string) error {
	return s.fault(fmt.Errorf("%s belongs in %s; remove it from this file", s.key, file))
}

func kindOfKey(s setting) (kind Kind, known bool) {
	if _, known := cgroupKeys[s.name()]; known {
		return Cgroup, true
	}
	_, known = gresKeys[s.name()]
	return Gres, known
}

// settingsOf parses a line of the given format. Like Slurm, it refuses an unknown key,
// because a misspelt key would otherwise silently drop a limit.
func (l line) settingsOf(want Kind) ([]setting, error) {
	settings, err := l.settings()
	for _, s := range settings {
		if file := fileOfKey(s.name()); file != "" {
			return nil, s.belongsIn(file)
		} else if kind, known := kindOfKey(s); !known {
			return nil, l.fault(fmt.Errorf("%.80s is not a key of %s; correct it or remove it", s.key, want))
		} else if kind != want {
			return nil, l.fault(fmt.Errorf("%s belongs in %s, but this file starts as a %s; move it to a file of its own", s.key, kind, want))
		}
	}
	return settings, err
}
