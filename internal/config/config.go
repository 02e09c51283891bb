// Package config reads stepmgr.yaml.
package config

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/spf13/viper"
)

// The values of Config.Placement.
const (
	PlacementAuto    = "auto"
	PlacementSystemd = "systemd"
	PlacementDirect  = "direct"
)

// The values of Config.PressureAction.
const (
	PressureOff    = "off"
	PressureReport = "report"
	PressureDryRun = "dry-run"
	PressureKill   = "kill"
)

// LeastStallPercent is the lowest Config.PressureStallPercent. Triggers are set
// to it, and so need no change on a reload.
const LeastStallPercent = 5

// Config is the manager's settings. docs/configuration.md explains each.
type Config struct {
	// Source is the text that the settings were read from.
	Source []byte

	Placement     string
	Group         string
	MoveProcesses bool

	Grace          time.Duration
	StuckAfter     time.Duration
	StartTimeout   time.Duration
	SuspendTimeout time.Duration
	StepsPerUser   int

	HistoryMaxAge     time.Duration
	HistoryMaxRecords int

	// StuckHook and RecoveredHook are a program and its arguments, or empty.
	StuckHook     []string
	RecoveredHook []string
	HookTimeout   time.Duration

	PressureAction       string
	PressureStallPercent int
	PressureDuration     time.Duration
	PressurePause        time.Duration

	// MetricsListen is "host:port", or empty for no metrics.
	MetricsListen string
}

// Default returns the settings of a node without a file.
func Default() Config {
	return Config{
		Placement:            PlacementAuto,
		Group:                "stepmgr",
		Grace:                10 * time.Second,
		StuckAfter:           time.Minute,
		StartTimeout:         30 * time.Second,
		SuspendTimeout:       10 * time.Second,
		StepsPerUser:         4096,
		HistoryMaxAge:        90 * 24 * time.Hour,
		HistoryMaxRecords:    100_000,
		HookTimeout:          30 * time.Second,
		PressureAction:       PressureReport,
		PressureStallPercent: 40,
		PressureDuration:     20 * time.Second,
		PressurePause:        30 * time.Second,
	}
}

// settings maps each key to what reads its value.
func (c *Config) settings() map[string]setter {
	return map[string]setter{
		"placement":              choice(&c.Placement, PlacementAuto, PlacementSystemd, PlacementDirect),
		"group":                  name(&c.Group),
		"direct.move_processes":  boolean(&c.MoveProcesses),
		"defaults.grace":         duration(&c.Grace, 0),
		"defaults.stuck_after":   duration(&c.StuckAfter, time.Millisecond),
		"timeouts.start":         duration(&c.StartTimeout, time.Second),
		"timeouts.suspend":       duration(&c.SuspendTimeout, 100*time.Millisecond),
		"per_user.steps":         count(&c.StepsPerUser, 1),
		"history.max_age":        duration(&c.HistoryMaxAge, time.Minute),
		"history.max_records":    count(&c.HistoryMaxRecords, 1),
		"hooks.stuck":            command(&c.StuckHook),
		"hooks.recovered":        command(&c.RecoveredHook),
		"hooks.timeout":          duration(&c.HookTimeout, 100*time.Millisecond),
		"pressure.action":        choice(&c.PressureAction, PressureOff, PressureReport, PressureDryRun, PressureKill),
		"pressure.stall_percent": percent(&c.PressureStallPercent, LeastStallPercent),
		"pressure.duration":      duration(&c.PressureDuration, 2*time.Second),
		"pressure.pause":         duration(&c.PressurePause, time.Second),
		"metrics.listen":         address(&c.MetricsListen),
	}
}

// Keys lists the keys that a file may have.
func Keys() []string { return slices.Sorted(maps.Keys(new(Config).settings())) }

// Load reads a file. One that does not exist gives the defaults, unless required.
func Load(path string, required bool) (Config, error) {
	text, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) && !required {
		return Default(), nil
	} else if err != nil {
		return Config{}, fmt.Errorf("read the configuration: %w", err)
	}
	c, err := Parse(text)
	if err != nil {
		return Config{}, fmt.Errorf("%s: %w", path, err)
	}
	return c, nil
}

// Parse reads the text of a file.
func Parse(text []byte) (Config, error) {
	v := viper.NewWithOptions(viper.WithDecoderRegistry(strictYAML{}))
	v.SetConfigType("yaml")
	if err := v.ReadConfig(bytes.NewReader(text)); err != nil {
		if parse, ok := errors.AsType[viper.ConfigParseError](err); ok {
			err = parse.Unwrap()
		}
		return Config{}, fmt.Errorf("not a YAML mapping of settings (%s); write \"key: value\" lines, indented with spaces",
			strings.Join(strings.Fields(err.Error()), " "))
	}
	c := Default()
	c.Source = text
	settings := c.settings()
	for _, key := range slices.Sorted(slices.Values(v.AllKeys())) {
		set, known := settings[key]
		empty := v.Get(key) == nil
		switch {
		case known && empty:
			return Config{}, fmt.Errorf("%s has no value; give it one, or remove the line", key)
		case known:
			if err := set(v, key); err != nil {
				return Config{}, fmt.Errorf("%s: %w", key, err)
			}
		case len(keysBelow(key)) == 0:
			return Config{}, unknownKey(key)
		case !empty:
			return Config{}, fmt.Errorf("%s is a section, not a value; its keys are %s", key, strings.Join(keysBelow(key), ", "))
		}
	}
	return c, nil
}

func keysBelow(section string) []string {
	return slices.DeleteFunc(Keys(), func(key string) bool { return !strings.HasPrefix(key, section+".") })
}

func unknownKey(key string) error {
	section, _, _ := strings.Cut(key, ".")
	known := keysBelow(section)
	if len(known) == 0 {
		known = Keys()
	}
	return fmt.Errorf("unknown key %q; remove it, or use one of %s", key, strings.Join(known, ", "))
}
