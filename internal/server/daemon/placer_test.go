package daemon

import (
	"encoding/json"
	"path/filepath"
	"testing"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/internal/base/paths"
	"github.com/stepmgr/stepmgr/internal/node/placement"
	"github.com/stepmgr/stepmgr/migrate"
)

func placerWithoutSystemd(t *testing.T) *placement.Placer {
	return newPlacer(new(migrate.Node), paths.Paths{Runtime: t.TempDir(), Systemd: filepath.Join(t.TempDir(), "private")})
}

func savedSite(t *testing.T, systemd string) (site placement.Site) {
	saved := `{"systemd":` + systemd + `,"slice":"stepmgr-7.slice","scope":"stepmgr-7-0.scope","root":{},"job":{}}`
	if err := json.Unmarshal([]byte(saved), &site); err != nil {
		t.Fatal(err)
	}
	return site
}

func TestASavedSiteFindsItsDriver(t *testing.T) {
	placer := placerWithoutSystemd(t)
	site := savedSite(t, "false")
	if traits := placer.For(site).Traits(site); traits != (placement.Traits{}) {
		t.Errorf("direct: have %+v", traits)
	}
	site = savedSite(t, "true")
	if traits := placer.For(site).Traits(site); !traits.SlowRelease || !traits.SharedCap || !traits.OutsideCreator || *traits.Unit != site.Scope {
		t.Errorf("systemd: have %+v", traits)
	}
}

func TestASiteOfSystemdEndsWithoutSystemd(t *testing.T) {
	ctx, site := t.Context(), savedSite(t, "true")
	driver := placerWithoutSystemd(t).For(site)
	for what, err := range map[string]error{"thaw": driver.Thaw(ctx, site), "release": driver.Release(ctx, site), "abandon": driver.Abandon(ctx, site)} {
		if err != nil {
			t.Errorf("%s: %v", what, err)
		}
	}
	if driver.Stopping(ctx, site) {
		t.Error("nobody can be stopping the scope")
	}
	if _, err := driver.Open(ctx, site, placement.Request{}); api.CodeOf(err) != api.Unenforceable {
		t.Errorf("a new step: want a refusal, have %v", err)
	}
}
