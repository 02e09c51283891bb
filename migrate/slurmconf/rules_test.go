package slurmconf

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stepmgr/stepmgr/internal/config"
)

// Each pool lies just inside or just outside one of the rules.
func TestImporterAndManagerAgreeOnThePool(t *testing.T) {
	// An entry is spelt as in gres.conf and as in stepmgr.yaml.
	type entry struct{ slurm, yaml string }
	named := func(name string) entry { return entry{"Name=" + name, fmt.Sprintf("{name: %q, count: 1}", name)} }
	typed := func(kind string) entry {
		return entry{"Name=a Type=" + kind, fmt.Sprintf("{name: a, type: %q, count: 1}", kind)}
	}
	counted := func(count string) entry {
		return entry{"Name=a Count=" + count, fmt.Sprintf("{name: a, count: %q}", count)}
	}
	files := func(name, list string) entry {
		return entry{"Name=" + name + " File=" + list, fmt.Sprintf("{name: %s, files: %q}", name, list)}
	}
	unit := entry{"Name=a MultipleFiles=/dev/a,/dev/b", "{name: a, multiple_files: [/dev/a, /dev/b]}"}
	devices := func(total int) (entries []entry) {
		for first := 1; first <= total; first += maxEntryFiles {
			entries = append(entries, files("a", fmt.Sprintf("/dev/a[%d-%d]", first, min(first+maxEntryFiles-1, total))))
		}
		return entries
	}
	pools := map[string][]entry{
		"longest name":            {named(strings.Repeat("a", maxLabelBytes))},
		"name too long":           {named(strings.Repeat("a", maxLabelBytes+1))},
		"named none":              {named("none")},
		"type none":               {typed("none")},
		"type of digits":          {typed("-3090")},
		"type with a unit":        {typed("40g")},
		"highest count":           {counted(fmt.Sprint(uint64(maxCount)))},
		"count too high":          {counted(fmt.Sprint(uint64(maxCount) + 1))},
		"relative path":           {files("a", "dev/a")},
		"largest entry":           devices(maxEntryFiles),
		"entry too large":         {files("a", fmt.Sprintf("/dev/a[0-%d]", maxEntryFiles))},
		"largest pool":            devices(maxPoolFiles),
		"pool too large":          devices(maxPoolFiles + 1),
		"a file twice":            {files("a", "/dev/a"), files("a", "/dev/a")},
		"a file under two names":  {files("a", "/dev/a"), files("b", "/dev/a")},
		"units with common files": {unit, unit, files("a", "/dev/a")},
	}
	for char := '!'; char <= '~'; char++ {
		// These two never reach a value in gres.conf.
		if char != '#' && char != '\\' {
			pools["name with "+string(char)] = []entry{named("a" + string(char))}
			pools["count with "+string(char)] = []entry{counted("2" + string(char))}
		}
	}
	for name, entries := range pools {
		gresConf, byHand := "", "gres:\n"
		for _, e := range entries {
			gresConf, byHand = gresConf+e.slurm+"\n", byHand+"- "+e.yaml+"\n"
		}
		inDirectory(t, map[string]string{"f": gresConf})
		imported, errImport := Import([]string{"f"}, "n09")
		want, errByHand := config.Parse([]byte(byHand))
		if (errImport == nil) != (errByHand == nil) {
			t.Errorf("%s: the importer says %v, and the manager %v", name, errImport, errByHand)
		} else if got, err := config.Parse([]byte(imported.YAML)); err != nil || fmt.Sprint(got.Gres) != fmt.Sprint(want.Gres) {
			t.Errorf("%s: the manager reads the import as %.200s, %v", name, fmt.Sprint(got.Gres), err)
		}
	}
}
