package slurmconf

import (
	"fmt"
	"path"
	"strings"
)

// maxAllowedBytes limits the list, because each entry is matched against the whole pool.
const maxAllowedBytes = 16 << 10

// allowedDevices reads the file that AllowedDevicesFile names. The generated configuration
// does not depend on that file, so a problem with it is only a warning.
func (c *cgroupConf) allowedDevices(r *Result) []line {
	named := c.get(keyAllowedDevices)
	if named.value == "" {
		return nil
	}
	s, err := load(beside(named.File, named.value))
	if err == nil {
		err = checkAllowed(s.lines)
	}
	if err != nil {
		r.warn(named.Position, "the allowed devices were not checked: "+err.Error())
		return nil
	}
	r.Files = append(r.Files, File{Path: s.path, Kind: AllowedDevices})
	return s.lines
}

func checkAllowed(entries []line) error {
	size := 0
	for _, entry := range entries {
		if size += len(entry.text); size > maxAllowedBytes {
			return entry.fault(fmt.Errorf("the allowed devices take more than %d KiB; use patterns such as /dev/sd*", maxAllowedBytes>>10))
		} else if !strings.HasPrefix(entry.text, "/") {
			return entry.fault(fmt.Errorf("%.80q is not an allowed device; write one absolute path or pattern on each line", entry.text))
		}
	}
	return nil
}

func reportAllowed(entries []line, resources []resource, r *Result) error {
	if err := checkAllowed(entries); err != nil {
		return err
	}
	for _, entry := range entries {
		j := judgement{WithoutEffect, "stepmgr leaves every device outside the pool as it is."}
		if device, inPool := firstMatch(entry.text, resources); inPool {
			j = judgement{Different, "It names a device of the pool, which stepmgr denies to the jobs that were not given it."}
			r.warn(entry.Position, device+" is in the pool, so only jobs that ask for it can open it; if every job needs it, remove it from gres")
		}
		r.find(setting{Position: entry.Position, value: entry.text}, j)
	}
	return nil
}

func firstMatch(glob string, resources []resource) (device string, found bool) {
	pattern := strings.ReplaceAll(path.Clean(glob), "[!", "[^")
	for _, resource := range resources {
		for _, file := range resource.files {
			// A malformed pattern matches nothing, as in glob(3).
			if matches, _ := path.Match(pattern, file); matches {
				return file, true
			}
		}
	}
	return "", false
}
