package limits

import (
	"reflect"
	"strings"
	"testing"

	"github.com/stepmgr/stepmgr/api"
)

func TestDefaultsGiveWayToWhatAJobSays(t *testing.T) {
	on, off, size := new(true), new(false), new(uint64(1<<30))
	site := api.Limits{Contain: on, PrivateTmp: on, PrivateTmpBytes: size}
	all := api.Limits{Contain: on, Delegate: on, PrivateTmp: on, PrivateTmpBytes: size}
	for _, c := range []struct{ asked, want api.Limits }{
		{api.Limits{}, all},
		{api.Limits{PrivateTmp: on}, all},
		{api.Limits{Contain: off}, api.Limits{PrivateTmp: on, PrivateTmpBytes: size}},
		{api.Limits{PrivateTmp: off}, api.Limits{}},
		{api.Limits{Delegate: off, PrivateTmpBytes: new(uint64(1 << 20))}, api.Limits{PrivateTmp: on, PrivateTmpBytes: new(uint64(1 << 20))}},
	} {
		own := WithDefaultContainment(c.asked, site)
		if err := Check(own, nil); err != nil {
			t.Errorf("%+v: %v", c.asked, err)
		}
		if own = Merge(api.Limits{}, own); !reflect.DeepEqual(Effective(own, own), c.want) {
			t.Errorf("%+v: want %+v, have %+v", c.asked, c.want, Effective(own, own))
		}
	}
}

func TestPrivateTmpTakesASwitchOrASize(t *testing.T) {
	for text, want := range map[string]api.Limits{
		"true": {PrivateTmp: new(true)},
		"No":   {PrivateTmp: new(false)},
		"1.5G": {PrivateTmp: new(true), PrivateTmpBytes: new(uint64(1536 << 20))},
		"1":    {PrivateTmp: new(true), PrivateTmpBytes: new(uint64(1 << 20))},
	} {
		if have, err := ParsePrivateTmp(api.Limits{PrivateTmpBytes: new(uint64(7))}, text); err != nil || !reflect.DeepEqual(have, want) {
			t.Errorf("%q: have %+v, %v", text, have, err)
		}
	}
	for _, text := range []string{"0", "", "/scratch", "-1G"} {
		if _, err := ParsePrivateTmp(api.Limits{}, text); err == nil || !strings.Contains(err.Error(), "true") {
			t.Errorf("%q: want a refusal that names the choices, have %v", text, err)
		}
	}
}

func TestContradictorySwitchesAreRefused(t *testing.T) {
	for _, asked := range []api.Limits{
		{Contain: new(true), PrivateTmp: new(false)},
		{Contain: new(true), Delegate: new(false)},
		{PrivateTmp: new(false), PrivateTmpBytes: new(uint64(1 << 30))},
		{PrivateTmpBytes: new(uint64(100))},
	} {
		if err := Check(asked, nil); api.CodeOf(err) != api.InvalidArgument {
			t.Errorf("%+v: have %v", asked, err)
		}
	}
}
