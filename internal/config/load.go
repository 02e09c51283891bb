package config

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"strings"

	"github.com/spf13/viper"
	"go.yaml.in/yaml/v3"
)

// dropInDir is the directory of drop-ins. It lies beside the main configuration file.
const dropInDir = "stepmgr.d"

// A SourceError is a fault in one file or variable.
type SourceError struct {
	// Source is the path of the file, or the name of the variable.
	Source string
	Err    error
}

func (e *SourceError) Error() string { return e.Source + ": " + e.Err.Error() }
func (e *SourceError) Unwrap() error { return e.Err }

// Load reads a file, then its drop-ins, then the overrides in the environment. If a key is
// set more than once, the last value wins. A missing file is an error only if required is
// true.
func Load(path string, required bool) (Config, error) {
	m := newMerger()
	if err := m.addFiles(path, required); err != nil {
		return Config{}, err
	} else if err := m.addEnvironment(); err != nil {
		return Config{}, err
	}
	return m.result()
}

// LoadFiles is like Load, but ignores the environment. A manager that is started on demand
// uses it, because its settings must not depend on which client happened to start it.
func LoadFiles(path string, required bool) (Config, error) {
	m := newMerger()
	if err := m.addFiles(path, required); err != nil {
		return Config{}, err
	}
	return m.result()
}

// A merger combines sources of settings. Each source overrides the ones before it.
type merger struct {
	merged   *viper.Viper
	sources  []string
	origins  map[string]string
	warnings []string
}

func newMerger() *merger { return &merger{merged: viper.New(), origins: map[string]string{}} }

func (m *merger) addFiles(path string, required bool) error {
	if path == "" { // A user without a home directory has no configuration file.
		return nil
	}
	if err := m.addFile(path); err != nil && (required || !errors.Is(err, fs.ErrNotExist)) {
		return err
	}
	dir := filepath.Join(filepath.Dir(path), dropInDir)
	entries, err := os.ReadDir(dir)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("read the configuration: %w", err)
	}
	for _, entry := range entries {
		file := filepath.Join(dir, entry.Name())
		switch extension := filepath.Ext(file); {
		case strings.HasPrefix(entry.Name(), "."): // Editors keep their locks and copies under such names.
		case extension == ".yaml":
			if err := m.addFile(file); err != nil {
				return err
			}
		case strings.EqualFold(extension, ".yaml"), strings.EqualFold(extension, ".yml"), extension == ".conf":
			m.warnings = append(m.warnings, file+" is not read; rename it so that it ends in .yaml")
		}
	}
	return nil
}

func (m *merger) addFile(path string) error {
	text, err := os.ReadFile(path)
	if err != nil {
		return fmt.Errorf("read the configuration: %w", err)
	}
	values, err := decode(text)
	if err != nil {
		return &SourceError{path, err}
	}
	return m.add(path, values)
}

// add merges one source. It first checks the source by itself, so that an error names the
// right file or variable, and so that a bad value is refused even if a later source
// overrides it.
func (m *merger) add(source string, values map[string]any) error {
	if err := new(Config).settings().read(values); err != nil {
		return &SourceError{source, err}
	}
	// After that check, a key without a value can only be an empty section, which overrides nothing.
	maps.DeleteFunc(values, func(_ string, value any) bool { return value == nil })
	if users, _ := m.merged.Get("users").([]any); len(users) > 0 && values["users"] != nil {
		m.warnings = append(m.warnings, fmt.Sprintf("%s replaces the whole list of users in %s, with its ceilings; keep all users in one list", source, m.origins["users"]))
	}
	for _, warning := range suspiciousValues(values) {
		m.warnings = append(m.warnings, source+": "+warning)
	}
	for key := range values {
		m.origins[key] = source
	}
	m.sources = append(m.sources, source)
	return m.merged.MergeConfigMap(values)
}

func (m *merger) result() (Config, error) {
	if len(m.sources) == 0 {
		c := Default()
		c.Warnings = m.warnings
		return c, nil
	}
	values := valuesOf(m.merged)
	c, err := fromValues(values)
	if err != nil { // Each source is valid by itself, so they must contradict each other.
		return Config{}, fmt.Errorf("%s: %w", strings.Join(m.sources, ", "), err)
	}
	c.Sources, c.Origins, c.Warnings = m.sources, m.origins, m.warnings
	if err := c.surveyPool(); err != nil {
		return Config{}, &SourceError{m.origins["gres"], err}
	}
	c.Source, err = yaml.Marshal(values)
	return c, err
}
