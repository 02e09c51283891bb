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
	"github.com/stepmgr/stepmgr/internal/core/resources/limits"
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
			"detect":         boolean(&e.Detect),
			"match":          checked(&e.Match, gres.CheckName),
			"env":            runtimes(&e.Env),
			"uuids":          optionalBoolean(&e.UUIDs),
			"jobs_only":      boolean(&e.JobsOnly),
		}.read(values)
		if err != nil {
			return err
		}
		_, counted := values["count"]
		hasFiles := e.Files != nil || e.MultipleFiles != nil
		switch total += len(e.Files) + len(e.MultipleFiles); {
		case e.Files != nil && e.MultipleFiles != nil:
			return errors.New("files are one resource each, and multiple_files one together; give only one of the two")
		case e.Detect && hasFiles:
			return errors.New("detect finds the files itself; remove one of the two, or give the files an item of their own")
		case e.Match != "" && !e.Detect:
			return errors.New(`match chooses among detected cards; add "detect: true", or remove it`)
		case counted && e.Count == 0, !counted && !hasFiles && !e.Detect:
			return fmt.Errorf(`there is none of %s; give it files, "detect: true", or a count of 1 or more`, e.Name)
		case (len(e.Env) > 0 || e.UUIDs != nil) && !hasFiles && !e.Detect:
			return errors.New(`env and uuids are for devices; give it files or "detect: true", or remove them`)
		case e.JobsOnly && !hasFiles && !e.Detect:
			return errors.New(`jobs_only is for devices; give it files or "detect: true", or remove it`)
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

func optionalBoolean(field **bool) setter {
	return func(value any) error {
		*field = new(bool)
		return boolean(*field)(value)
	}
}

// oneOrList returns the text of one value, or of each item of a list.
func oneOrList(value any) (texts []string) {
	items, isList := value.([]any)
	if !isList {
		items = []any{value}
	}
	for _, item := range items {
		text, _ := item.(string)
		texts = append(texts, text)
	}
	return texts
}

// runtimes reads one runtime or a list of them, which may be empty.
func runtimes(field *[]gres.Runtime) setter {
	return func(value any) error {
		*field = []gres.Runtime{}
		for _, text := range oneOrList(value) {
			runtime := gres.Runtime(strings.ToLower(text))
			if !slices.Contains(gres.Runtimes, runtime) {
				return fmt.Errorf("%q is not one of %s; write a list such as [rocr, hip], or [] for none", text, strings.Trim(fmt.Sprint(gres.Runtimes), "[]"))
			}
			*field = append(*field, runtime)
		}
		return nil
	}
}

// files reads one path or a list of paths, and expands ranges such as /dev/nvidia[0-3].
func files(field *[]string) setter {
	return func(value any) error {
		for _, text := range oneOrList(value) {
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

// surveyPool checks the pool's files, and returns an error if one of them is not a device.
// A missing file only causes a warning, because drivers create their device nodes on first
// use. Requests for that resource are refused until the file appears.
func (c *Config) surveyPool() error {
	const shown = 4
	listed := slices.DeleteFunc(slices.Clone(c.Gres), func(e gres.Entry) bool { return e.Detect })
	faults := gres.Survey(listed, cgroup.StatDevice).Faults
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
	c.warnOfUnmatchedCeilings(func(item gres.Item) bool { return gres.Offers(c.Gres, item) }, "check its spelling")
	return nil
}

// WarnOfCards adds the warnings that depend on which GPUs the node has. The pool must come
// from a survey that included the detected cards.
func (c *Config) WarnOfCards(pool gres.Pool) {
	for _, fault := range pool.Faults {
		if errors.Is(fault, gres.ErrNoCard) {
			c.Warnings = append(c.Warnings, fmt.Sprintf("%v; every step starts with a warning until one is there, so remove the entry on a node without GPUs", fault))
			return
		}
	}
	c.warnOfUnmatchedCeilings(func(item gres.Item) bool {
		// Do not warn again about a missing file, or about a type that no entry offers.
		// surveyPool has warned about both.
		return gres.Count(item, pool.Resources) > 0 || pool.Fault(gres.Request{{Name: item.Name, Count: 1}}) != nil || !gres.Offers(c.Gres, item)
	}, `write the whole type, as "stepmgr node" shows it`)
}

// warnOfUnmatchedCeilings warns about each gres ceiling that matches no resource. Its name
// or type is probably misspelt, which leaves the real resource without a ceiling.
func (c *Config) warnOfUnmatchedCeilings(offered func(gres.Item) bool, remedy string) {
	policies := []Policy{c.PolicyFor()}
	for _, user := range c.Users {
		policies = append(policies, c.PolicyFor(user.Name))
	}
	for _, policy := range policies {
		for _, item := range limits.Gres(policy.Ceilings) {
			warning := fmt.Sprintf("the ceiling %s limits nothing, since gres has no %s; %s", item, gres.Kind(item.Name, item.Type), remedy)
			if !offered(item) && !slices.Contains(c.Warnings, warning) {
				c.Warnings = append(c.Warnings, warning)
			}
		}
	}
}
