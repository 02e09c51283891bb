package daemon

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/cgroup"
	"github.com/stepmgr/stepmgr/internal/config"
	"github.com/stepmgr/stepmgr/internal/node/hardware"
	"github.com/stepmgr/stepmgr/internal/node/store"
)

// recheckPause is the time between two readings of a bad configuration.
const recheckPause = time.Second

func retention(settings config.Config) store.Retention {
	return store.Retention{MaxAge: settings.HistoryMaxAge, MaxRecords: settings.HistoryMaxRecords, MaxBytes: settings.HistoryMaxBytes}
}

func (d *daemon) lastGoodPath() string { return filepath.Join(d.paths.Runtime, "last-good.yaml") }

func (d *daemon) loadSettings() (config.Config, error) {
	load := config.Load
	if d.options.OnDemand {
		load = config.LoadFiles
	}
	return load(cmp.Or(d.options.Config, d.paths.Config), d.options.Config != "")
}

func (d *daemon) readSettings() (config.Config, error) {
	settings, err := d.loadSettings()
	settings.WarnOfCards(hardware.Pool(settings.Gres))
	for _, warning := range settings.Warnings {
		d.log.Warn(warning)
	}
	return settings, err
}

func (d *daemon) keepAsLastGood(settings config.Config) {
	// An error is ignored, since the copy is only a fallback. But the copy must be replaced
	// atomically, because a partial one would be valid and lack some ceilings.
	if draft := d.lastGoodPath() + ".new"; os.WriteFile(draft, settings.Source, 0o600) == nil {
		_ = os.Rename(draft, d.lastGoodPath())
	}
}

// firstSettings reads the settings at the start. It refuses a bad configuration, unless that
// would leave live steps without a manager.
func (d *daemon) firstSettings() (config.Config, error) {
	settings, err := d.readSettings()
	if err == nil {
		d.keepAsLastGood(settings)
		return settings, nil
	} else if cgroup.Shortage(err) || !store.HasLiveSteps(d.paths) {
		return settings, refuseBadSetup(err)
	}
	d.log.Error("carrying on with the last good settings, since there are live steps", "error", err)
	d.badSettings.Store(new(err))
	text, err := os.ReadFile(d.lastGoodPath()) // Without a copy, the defaults are the best there is.
	if cgroup.Shortage(err) {
		return settings, err
	} else if settings, err = config.Parse(text); err != nil {
		d.log.Error("carrying on with the defaults, since the last good settings cannot be used either", "error", err)
		return config.Default(), nil
	}
	return settings, nil
}

// noteBadSettings has each new job warned that the configuration is not in force.
func (d *daemon) noteBadSettings(problem error) {
	d.badSettings.Store(&problem)
	d.manager.SetNotice(fmt.Sprintf("the manager runs on its last good settings: %v; %s", problem, remedy(problem)))
}

// awaitGoodSettings reloads as soon as the configuration that the manager could not
// start with has been corrected. It polls, since the fault can also lie in a device
// file that the configuration names, which a watch on the configuration would miss.
func (d *daemon) awaitGoodSettings() {
	// A file that an editor has just emptied is valid too, so wait until two readings agree.
	var earlier *string
	for d.badSettings.Load() != nil {
		settings, err := d.loadSettings()
		switch {
		case err != nil:
			earlier = nil
		case earlier == nil || *earlier != string(settings.Source):
			earlier = new(string(settings.Source))
		default:
			_ = d.reload() // It logs its outcome, and updates the warning if it fails.
			return
		}
		time.Sleep(recheckPause)
	}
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
		if d.badSettings.Load() != nil {
			d.noteBadSettings(err)
		}
		return api.Errorf(api.InvalidArgument, "%v; the old settings stay in force", err)
	}
	d.keepAsLastGood(settings)
	d.manager.Configure(settings)
	d.devices.Configure(settings)
	d.badSettings.Store(nil)
	d.manager.SetNotice("")
	d.store.SetRetention(retention(settings))
	d.log.Info("configuration reloaded")
	return nil
}
