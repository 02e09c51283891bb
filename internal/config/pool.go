package config

import (
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"unicode"

	"github.com/stepmgr/stepmgr/cgroup"
	"github.com/stepmgr/stepmgr/hostlist"
	"github.com/stepmgr/stepmgr/internal/core/resources/gres"
)

const (
	maxEntryFiles = 1024
	maxPoolFiles  = 4096
)

func pool(field *[]gres.Entry) setter {
	total, listed := 0, map[[2]string]bool{}
	return eachItem(func(values map[string]any) error {
		var e gres.Entry
		err := keys{
			"name":           checked(&e.Name, gres.CheckName),
			"type":           checked(&e.Type, gres.CheckType),
			"files":          files(&e.Files),
			"multiple_files": files(&e.MultipleFiles),
			"count":          scalar(&e.Count, gres.ParseCount),
		}.read(values)
		if err != nil {
			return err
		}
		_, counted := values["count"]
		switch total += len(e.Files) + len(e.MultipleFiles); {
		case e.Files != nil && e.MultipleFiles != nil:
			return errors.New("files are one resource each, and multiple_files one together; give only one of the two")
		case counted && e.Count == 0, !counted && e.Files == nil && e.MultipleFiles == nil:
			return fmt.Errorf("there is none of %s; give it files, or a count of 1 or more", e.Name)
		case e.MultipleFiles != nil && e.Count > 1:
			return errors.New("multiple_files are one resource; remove the count")
		case e.Files != nil && e.Count%uint64(len(e.Files)) != 0:
			return fmt.Errorf("a count of %d does not spread evenly over %d files; make it a multiple, or remove it", e.Count, len(e.Files))
		case total > maxPoolFiles:
			return fmt.Errorf("the pool has more than %d files; check its ranges", maxPoolFiles)
		}
		for _, file := range e.Files {
			if listed[[2]string{e.Name, file}] {
				return fmt.Errorf("%s is listed twice as %s; list it once", file, e.Name)
			}
			listed[[2]string{e.Name, file}] = true
		}
		*field = append(*field, e)
		return nil
	})
}

func checked(field *string, check func(string) error) setter {
	return scalar(field, func(text string) (string, error) { return text, check(text) })
}

// files reads one path or a list of them, and writes out their ranges.
func files(field *[]string) setter {
	return func(value any) error {
		items, isList := value.([]any)
		if !isList {
			items = []any{value}
		}
		for _, item := range items {
			text, _ := item.(string)
			paths, err := hostlist.Expand(text, maxEntryFiles-len(*field))
			if err != nil {
				return err
			}
			if len(paths) == 0 || slices.ContainsFunc(paths, func(path string) bool {
				return !filepath.IsAbs(path) || strings.ContainsFunc(path, unicode.IsControl)
			}) {
				return fmt.Errorf(`%q is not an absolute path; write one such as /dev/nvidia0 or "/dev/nvidia[0-3]"`, text)
			}
			*field = append(*field, paths...)
		}
		if *field == nil {
			return errors.New("the list is empty; name a device, or remove the line")
		}
		return nil
	}
}

// surveyPool refuses a file that is no device. One that is missing may only be
// late, since drivers make their nodes on first use, and is refused when asked for.
func (c *Config) surveyPool() error {
	const shown = 4
	faults := gres.Survey(c.Gres, cgroup.StatDevice).Faults
	for i, fault := range faults {
		switch {
		case errors.Is(fault, cgroup.ErrNotDevice):
			return fmt.Errorf("%w; name a device node, or give a count and no file", fault)
		case i < shown:
			c.Warnings = append(c.Warnings, fmt.Sprintf("%v; requests for %s are refused until it is there", fault, fault.Name))
		case i == shown:
			c.Warnings = append(c.Warnings, fmt.Sprintf("%d more files of the pool are missing; \"stepmgr node\" lists them", len(faults)-shown))
		}
	}
	return nil
}
