package daemon

import (
	"cmp"
	"os"
	"path/filepath"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/cgroup"
	"github.com/stepmgr/stepmgr/internal/config"
	"github.com/stepmgr/stepmgr/internal/node/store"
)

func retention(settings config.Config) store.Retention {
	return store.Retention{MaxAge: settings.HistoryMaxAge, MaxRecords: settings.HistoryMaxRecords, MaxBytes: settings.HistoryMaxBytes}
}

func (d *daemon) lastGoodPath() string { return filepath.Join(d.paths.Runtime, "last-good.yaml") }

func (d *daemon) readSettings() (config.Config, error) {
	load := config.Load
	if d.options.OnDemand {
		load = config.LoadFiles
	}
	settings, err := load(cmp.Or(d.options.Config, d.paths.Config), d.options.Config != "")
	for _, warning := range settings.Warnings {
		d.log.Warn(warning)
	}
	return settings, err
}

func (d *daemon) keepAsLastGood(settings config.Config) {
	// The copy is only a safety net, but half of one would read as fewer ceilings.
	if draft := d.lastGoodPath() + ".new"; os.WriteFile(draft, settings.Source, 0o600) == nil {
		_ = os.Rename(draft, d.lastGoodPath())
	}
}

// firstSettings refuses a bad file, unless that would leave live steps without a manager.
func (d *daemon) firstSettings() (config.Config, error) {
	settings, err := d.readSettings()
	if err == nil {
		d.keepAsLastGood(settings)
		return settings, nil
	} else if cgroup.Shortage(err) || !store.HasLiveSteps(d.paths) {
		return settings, refuseBadSetup(err)
	}
	d.log.Error("carrying on with the last good settings, since there are live steps", "error", err)
	text, err := os.ReadFile(d.lastGoodPath()) // Without a copy, the defaults are the best there is.
	if cgroup.Shortage(err) {
		return settings, err
	}
	settings, err = config.Parse(text)
	return settings, refuseBadSetup(err)
}

func (d *daemon) reload() error {
	d.reloading.Lock()
	defer d.reloading.Unlock()
	settings, err := d.readSettings()
	if err == nil {
		// It is the only setting that can fail, so it goes first.
		err = d.metrics.Listen(settings.MetricsListen)
	}
	if err != nil {
		d.log.Error("the old settings stay in force", "error", err)
		return api.Errorf(api.InvalidArgument, "%v; the old settings stay in force", err)
	}
	d.keepAsLastGood(settings)
	d.manager.Configure(settings)
	d.store.SetRetention(retention(settings))
	d.log.Info("configuration reloaded")
	return nil
}
