package slurmconf

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"sync"
)

// foreignKeys lists, for each of Slurm's other files, enough of its unique keys to recognise it.
var foreignKeys = map[string][]string{
	slurmConf: {
		"clustername", "slurmctldhost", "controlmachine", "statesavelocation", "slurmdspooldir", "grestypes", "mpidefault",
		"proctracktype", "taskplugin", "selecttype", "schedulertype", "partitionname",
		"realmemory", "sockets", "corespersocket", "threadspercore", "nodeaddr", "gres", "feature", "features", "weight", "state",
	},
	"slurmdbd.conf":      {"dbdhost", "dbdaddr", "dbdport", "archivedir"},
	"topology.conf":      {"switchname", "blockname"},
	"acct_gather.conf":   {"energyipmifrequency", "energyipmipowersensors", "infinibandofedport", "profileinfluxdbhost"},
	"job_container.conf": {"autobasepath", "basepath"},
	"oci.conf":           {"runtimerun", "runtimequery", "runtimekill"},
	"helpers.conf":       {"helper"},
	"mpi.conf":           {"pmixdebug", "pmixdirectconn", "pmixenv", "pmixtimeout"},
}

const slurmConf = string(Slurm)

// errSlurmConf stops the reading of a file that needs loadSlurmConf.
var errSlurmConf = errors.New("this file is a slurm.conf, or a part of one; name another file here")

// foreignStarts has patterns that recognise a file of another syntax by its first line.
var foreignStarts = []struct{ pattern, what string }{
	{`^Configuration data as of `, `the output of "scontrol show config"`},
	{`^(required|optional)\s+\S+\.so\b|^include\s+\S*plugstack\S*\*`, "a plugstack.conf"},
	{`^(mount|default|(group|template)\s+\S+)\s*\{`, "libcgroup's cgconfig.conf"},
	{`^(---|(- )?[a-z_.]+:(\s|$))`, "YAML, such as the stepmgr.yaml that import writes"},
	{`^(\{|\[\s*(\{|$))`, "JSON"},
}

// anyKey finds the keys in a line without parsing it, since the line may have another
// syntax. It skips quoted values.
var anyKey = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`(?:^|[\s\pZ])(\w+)[\s\pZ]*=(?:\s*"[^"]*")?`) })

func (l line) keys() (keys []string) {
	for _, match := range anyKey().FindAllStringSubmatch(l.text, -1) {
		keys = append(keys, strings.ToLower(match[1]))
	}
	return keys
}

// fileOfKey returns which of Slurm's other files takes the key, or "".
func fileOfKey(key string) string {
	for file, keys := range foreignKeys {
		if slices.Contains(keys, key) {
			return file
		}
	}
	return ""
}

// refuseForeign returns an error that names the file's format, if the content clearly
// shows that load cannot read it. It does not refuse one of our formats for a single stray
// key, which gets an error for its own line later.
func refuseForeign(lines []line) error {
	if len(lines) == 0 {
		return nil
	}
	refuse := func(l line, what string) error {
		return l.fault(fmt.Errorf("this file is %s; import reads only slurm.conf, cgroup.conf, gres.conf and the allowed-devices file, so leave it out", what))
	}
	for _, format := range foreignStarts {
		if regexp.MustCompile(format.pattern).MatchString(lines[0].text) {
			return refuse(lines[0], format.what)
		}
	}
	if !lines[0].isOurs() && slices.ContainsFunc(lines, line.namesCluster) {
		return lines[0].fault(errSlurmConf)
	} else if slices.ContainsFunc(lines, line.isOurs) {
		return nil
	}
	for _, l := range lines {
		keys := l.keys()
		// A node of slurm.conf can be described with keys that gres.conf has too.
		isSlurmConf := slices.Equal(keys, []string{"nodename", "cpus"})
		for _, key := range keys {
			if file := fileOfKey(key); file == slurmConf {
				isSlurmConf = true
			} else if file != "" {
				return refuse(l, "Slurm's "+file)
			}
		}
		if isSlurmConf {
			return l.fault(errSlurmConf)
		}
	}
	if strings.HasPrefix(lines[0].text, "/") {
		return refuse(lines[0], "no list of devices, since no line is one path under /dev")
	}
	return nil
}

func (l line) namesCluster() bool {
	_, found := l.valueOf("ClusterName")
	return found
}

// isOurs reports whether the line can only be from one of the formats that load reads: a
// cgroup.conf, a gres.conf or a list of devices.
func (l line) isOurs() bool {
	isDevice := strings.HasPrefix(l.text, "/dev/") && len(strings.Fields(l.text)) == 1
	return isDevice || slices.ContainsFunc(l.keys(), func(key string) bool {
		_, isCgroup := cgroupKeys[key]
		return isCgroup || key == "name" || key == "autodetect"
	})
}
