package scope

import (
	"regexp"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/stepmgr/stepmgr/test/seeded"
)

func TestName(t *testing.T) {
	for want, parts := range map[string][]string{
		`stepmgr-42.scope`:             {"stepmgr", "42"},
		`stepmgr-42-0.scope`:           {"stepmgr", "42", "0"},
		`stepmgr-42\x2d0.scope`:        {"stepmgr", "42-0"},
		`stepmgr-a\x2bb_c.scope`:       {"stepmgr", "a+b_c"},
		`stepmgr-a\x2fb\x3a\x5c.scope`: {"stepmgr", `a/b:\`},
	} {
		if got := Name("scope", parts...); got != want {
			t.Errorf("%q: want %s, have %s", parts, want, got)
		}
	}
}

// part favours text that is escaped, and long text that differs only past the cut.
func part() *rapid.Generator[string] {
	return rapid.OneOf(rapid.StringMatching(`[-a/:\\.]{1,3}`), rapid.StringMatching(`a{0,4}[+]{40}[ab]{1,2}`), rapid.StringMatching(`(?s).{1,200}`))
}

func TestNameIsAValidUnitName(t *testing.T) {
	const escaped = `([A-Za-z0-9:_.]|\\x[0-9a-f]{2})+`
	valid := regexp.MustCompile(`^stepmgr-` + escaped + `-` + escaped + `\.scope$`)
	seeded.Check(t, func(t *rapid.T) {
		if name := Name("scope", "stepmgr", part().Draw(t, "job"), part().Draw(t, "step")); len(name) > 255 || !valid.MatchString(name) {
			t.Fatalf("%s, of %d bytes", name, len(name))
		}
	})
}

func TestNameIsInjective(t *testing.T) {
	seeded.Check(t, func(t *rapid.T) {
		owners := map[string]string{}
		for _, parts := range rapid.SliceOfN(rapid.SliceOfN(part(), 1, 2), 20, 40).Draw(t, "ids") {
			// The second is the id that a dash in a name could be taken for.
			for _, id := range [][]string{parts, {strings.Join(parts, "-")}} {
				name, owner := Name("scope", id...), strings.Join(id, "\xff")
				if other, taken := owners[name]; taken && other != owner {
					t.Fatalf("%q and %q are both %s", other, owner, name)
				}
				owners[name] = owner
			}
		}
	})
}
