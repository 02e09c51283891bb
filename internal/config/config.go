// Package config reads stepmgr.yaml, its drop-ins, and overrides from the environment.
package config

import (
	"bytes"
	"errors"
	"fmt"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/stepmgr/stepmgr/api"

	"github.com/spf13/viper"

	"github.com/stepmgr/stepmgr/cgroup"
	"github.com/stepmgr/stepmgr/internal/core/resources/gres"
	"github.com/stepmgr/stepmgr/internal/core/resources/limits"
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

// LeastStallPercent is the lowest value of Config.PressureStallPercent. The kernel's
// pressure triggers are always set to this value, so a reload never has to change them.
const LeastStallPercent = 5

// Config is the manager's settings. docs/configuration.md explains each.
type Config struct {
	// Source is all the settings merged into one text, from which Parse gives the same
	// settings again. It is nil if Load found nothing to read.
	Source []byte
	// Sources are the files and variables that Load read, in order.
	Sources []string
	// Origins maps each key that Load found to the file or variable that set it.
	Origins map[string]string
	// Warnings describe what Load ignored, values that look like mistakes, and device
	// files of the pool that were missing.
	Warnings []string

	Placement     string
	Group         string
	MoveProcesses bool
	// SlurmSteps lets the processes of a Slurm job start steps inside that job.
	SlurmSteps bool

	Grace              time.Duration
	StuckAfter         time.Duration
	WaitStragglersUSec *uint64
	OnOOM              *api.OOMAction
	Signal             *api.Warning
	StartTimeout       time.Duration
	SuspendTimeout     time.Duration
	StepsPerUser       int

	HistoryMaxAge     time.Duration
	HistoryMaxRecords int
	HistoryMaxBytes   uint64

	// QueueBestEffort applies --best-effort to everything that is queued.
	QueueBestEffort bool
	// These say how long a submitted job can be requeued once it has ended.
	RequeueFailedFor, RequeueCompletedFor time.Duration
	// These limit the number of one user's unfinished submissions, and the bytes that are
	// stored for all of that user's submissions.
	PendingPerUser      int
	PendingBytesPerUser uint64

	// These limit kept output: its size for each step, its size for each user, and its age.
	OutputMaxBytes, OutputBytesPerUser uint64
	OutputMaxAge                       time.Duration

	// Each hook is a program and its arguments, or empty.
	StuckHook     []string
	RecoveredHook []string
	FinishedHook  []string
	HookTimeout   time.Duration

	PressureAction       string
	PressureStallPercent int
	PressureDuration     time.Duration
	PressurePause        time.Duration

	// In Memory, a NodeMemory of 0 stands for the node's physical memory.
	Memory limits.MemoryRule
	// ReservedCPUs and ReservedMemory are kept for the system.
	ReservedCPUs   cgroup.CPUSet
	ReservedMemory uint64
	Gres           []gres.Entry
	// Policy applies to every user, except where an entry of Users overrides it.
	Policy Policy
	Users  []User

	// MetricsListen is "host:port", or empty for no metrics.
	MetricsListen string
}

// Default returns the settings of a node that has no configuration file.
func Default() Config {
	return Config{
		Placement:            PlacementAuto,
		Memory:               limits.ExactMemory(),
		Group:                "stepmgr",
		SlurmSteps:           true,
		Grace:                10 * time.Second,
		StuckAfter:           time.Minute,
		StartTimeout:         30 * time.Second,
		SuspendTimeout:       10 * time.Second,
		StepsPerUser:         4096,
		HistoryMaxAge:        90 * 24 * time.Hour,
		HistoryMaxRecords:    100_000,
		HistoryMaxBytes:      1 << 30,
		RequeueFailedFor:     7 * 24 * time.Hour,
		RequeueCompletedFor:  time.Hour,
		PendingPerUser:       20_000,
		PendingBytesPerUser:  256 << 20,
		OutputMaxBytes:       100 << 20,
		OutputBytesPerUser:   2 << 30,
		OutputMaxAge:         30 * 24 * time.Hour,
		HookTimeout:          30 * time.Second,
		PressureAction:       PressureReport,
		PressureStallPercent: 40,
		PressureDuration:     20 * time.Second,
		PressurePause:        30 * time.Second,
	}
}

// settings maps each key to the setter that stores its value in c.
func (c *Config) settings() keys {
	return c.Policy.keys("per_user").and(keys{
		"placement":                   choice(&c.Placement, PlacementAuto, PlacementSystemd, PlacementDirect),
		"group":                       name(&c.Group),
		"direct.move_processes":       boolean(&c.MoveProcesses),
		"slurm.steps":                 boolean(&c.SlurmSteps),
		"defaults.grace":              duration(&c.Grace, 0),
		"defaults.stuck_after":        duration(&c.StuckAfter, time.Millisecond),
		"defaults.wait_stragglers":    stragglerWait(&c.WaitStragglersUSec),
		"defaults.on_oom":             oomAction(&c.OnOOM),
		"defaults.signal":             warning(&c.Signal),
		"queue.best_effort":           boolean(&c.QueueBestEffort),
		"queue.requeue_failed_for":    duration(&c.RequeueFailedFor, time.Minute),
		"queue.requeue_completed_for": duration(&c.RequeueCompletedFor, time.Minute),
		"per_user.pending":            count(&c.PendingPerUser, 1),
		"per_user.pending_bytes":      sizeAtLeast(&c.PendingBytesPerUser, 1<<20),
		"per_user.output_bytes":       sizeAtLeast(&c.OutputBytesPerUser, 1<<20),
		"output.max_bytes":            sizeAtLeast(&c.OutputMaxBytes, 1<<20),
		"output.max_age":              duration(&c.OutputMaxAge, time.Minute),
		"hooks.finished":              command(&c.FinishedHook),
		"timeouts.start":              duration(&c.StartTimeout, time.Second),
		"timeouts.suspend":            duration(&c.SuspendTimeout, 100*time.Millisecond),
		"per_user.steps":              count(&c.StepsPerUser, 1),
		"history.max_age":             duration(&c.HistoryMaxAge, time.Minute),
		"history.max_records":         count(&c.HistoryMaxRecords, 1),
		"history.max_bytes":           sizeAtLeast(&c.HistoryMaxBytes, 1<<20),
		"hooks.stuck":                 command(&c.StuckHook),
		"hooks.recovered":             command(&c.RecoveredHook),
		"hooks.timeout":               duration(&c.HookTimeout, 100*time.Millisecond),
		"pressure.action":             choice(&c.PressureAction, PressureOff, PressureReport, PressureDryRun, PressureKill),
		"pressure.stall_percent":      percent(&c.PressureStallPercent, LeastStallPercent),
		"pressure.duration":           duration(&c.PressureDuration, 2*time.Second),
		"pressure.pause":              duration(&c.PressurePause, time.Second),
		"metrics.listen":              address(&c.MetricsListen),
		"memory.constrain_ram":        boolean(&c.Memory.ConstrainRAM),
		"memory.constrain_swap":       boolean(&c.Memory.ConstrainSwap),
		"memory.ram_percent":          share(&c.Memory.RAMPercent, false),
		"memory.swap_percent":         share(&c.Memory.SwapPercent, true),
		"memory.max_ram_percent":      shareOrNone(&c.Memory.MaxRAMPercent, false),
		"memory.max_swap_percent":     shareOrNone(&c.Memory.MaxSwapPercent, true),
		"memory.min_ram":              size(&c.Memory.MinRAM),
		"memory.node_memory":          size(&c.Memory.NodeMemory),
		"reserved.cpus":               scalar(&c.ReservedCPUs, cgroup.ParseCPUSet),
		"reserved.memory":             size(&c.ReservedMemory),
		"gres":                        pool(&c.Gres),
		"users":                       users(&c.Users),
	})
}

// Keys lists the keys that a file may have.
func Keys() []string { return new(Config).settings().below("") }

// Parse reads the text of a file.
func Parse(text []byte) (Config, error) {
	values, err := decode(text)
	if err != nil {
		return Config{}, err
	}
	c, err := fromValues(values)
	c.Source = text
	return c, err
}

// decode returns a file's values by dotted key.
func decode(text []byte) (map[string]any, error) {
	// Text that was pasted from a web page often has no-break spaces, which YAML does not
	// treat as white space.
	spaced := bytes.ReplaceAll(text, []byte("\u00a0"), []byte(" "))
	if !utf8.Valid(text) {
		spaced = text
	}
	v := viper.NewWithOptions(viper.WithDecoderRegistry(strictYAML{}))
	v.SetConfigType("yaml")
	if err := v.ReadConfig(bytes.NewReader(spaced)); err != nil {
		if parse, ok := errors.AsType[viper.ConfigParseError](err); ok {
			err = parse.Unwrap()
		}
		return nil, fmt.Errorf("not a YAML mapping of settings (%s); write \"key: value\" lines, indented with spaces",
			strings.Join(strings.Fields(err.Error()), " "))
	}
	return valuesOf(v), nil
}

func valuesOf(v *viper.Viper) map[string]any {
	values := map[string]any{}
	for _, key := range v.AllKeys() {
		values[key] = v.Get(key)
	}
	return values
}

func fromValues(values map[string]any) (Config, error) {
	c := Default()
	if err := c.settings().read(values); err != nil {
		return Config{}, err
	}
	return c, c.check()
}

// check refuses settings that contradict each other.
func (c *Config) check() error {
	if !c.Memory.ConstrainRAM && !c.Memory.ConstrainSwap {
		return errors.New("memory.constrain_ram and memory.constrain_swap are both false, but --mem is always enforced; make one of them true")
	}
	if err := c.PolicyFor().check(); err != nil {
		return err
	}
	for _, user := range c.Users {
		if err := c.PolicyFor(user.Name).check(); err != nil {
			return fmt.Errorf("users: %s: %w", user.Name, err)
		}
	}
	return nil
}
