package config

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/internal/base/format/quantity"
	"github.com/stepmgr/stepmgr/internal/core/resources/gres"
	"github.com/stepmgr/stepmgr/internal/core/resources/limits"
)

// A Policy holds the default limits of a user's jobs, and the ceilings on what they may request.
type Policy struct {
	Defaults api.Limits
	// The ceilings on memory, CPUs and gres apply to all of the user's live jobs together.
	// The ceilings on time and pids apply to each job by itself.
	Ceilings api.Limits
}

// A User is an item of the list "users". It overrides the general policy for one user.
type User struct {
	// Name is a user name or a numeric uid.
	Name string
	// values are the item's keys. PolicyFor applies them to a copy of the general policy.
	values map[string]any
}

func (p *Policy) keys(ceilings string) keys {
	of := func(section string, l *api.Limits) keys {
		return keys{
			section + ".mem":  limit(&l.MemoryBytes, quantity.ParseSize),
			section + ".cpus": limit(&l.CPUs, quantity.ParseCount),
			section + ".pids": limit(&l.Pids, quantity.ParseCount),
			section + ".time": limit(&l.TimeUSec, quantity.InUSec(quantity.ParseTimeLimit)),
		}
	}
	return of("defaults", &p.Defaults).and(of(ceilings, &p.Ceilings)).and(keys{
		"defaults.delegate": switchedOn(&p.Defaults.Delegate),
		"defaults.contain":  switchedOn(&p.Defaults.Contain),
		"defaults.private_tmp": scalar(&p.Defaults, func(text string) (api.Limits, error) {
			defaults, err := limits.ParsePrivateTmp(p.Defaults, text)
			defaults.PrivateTmp = limits.OnOrNil(limits.On(defaults.PrivateTmp))
			return defaults, err
		}),
		ceilings + ".gres": scalar(&p.Ceilings.Gres, func(text string) (*string, error) {
			switch text {
			case "":
				return nil, nil
			case gres.None:
				return nil, fmt.Errorf(`%q names no resource; write a count of 0 for each, such as gpu:0, or "" for no ceiling`, text)
			}
			_, err := gres.ParseRequest(text)
			return &text, err
		}),
	})
}

// switchedOn reads a boolean. It stores nil for false, because false is already a job's default.
func switchedOn(field **bool) setter {
	return func(value any) error {
		var on bool
		err := boolean(&on)(value)
		*field = limits.OnOrNil(on)
		return err
	}
}

func (p Policy) check() error {
	withoutCPUs := p.Defaults
	withoutCPUs.CPUs = nil
	if err := limits.Check(withoutCPUs, nil); err != nil {
		return fmt.Errorf("defaults: %w", err)
	}
	if _, err := gres.ParseRequest(*cmp.Or(p.Ceilings.Gres, new(gres.None))); err != nil {
		return fmt.Errorf("the ceiling on gres: %w", err)
	}
	if flag := limits.Exceeded(p.Defaults, p.Ceilings); flag != "" {
		return fmt.Errorf("defaults.%s is above the ceiling on it; lower the one, or raise the other", flag)
	}
	return nil
}

func users(field *[]User) setter {
	return eachItem(func(values map[string]any) error {
		user := User{values: maps.Clone(values)}
		delete(user.values, "name")
		if err := new(Policy).keys("ceilings").and(keys{"name": name(&user.Name)}).read(values); err != nil {
			return err
		} else if slices.ContainsFunc(*field, func(other User) bool { return other.Name == user.Name }) {
			return fmt.Errorf("%s is listed twice; merge the two items", user.Name)
		}
		*field = append(*field, user)
		return nil
	})
}

// PolicyFor returns the policy of one user. names are the ways in which the configuration
// may refer to that user, such as the user name and the uid.
func (c Config) PolicyFor(names ...string) Policy {
	policy := c.Policy
	for _, user := range c.Users {
		if slices.Contains(names, user.Name) {
			_ = policy.keys("ceilings").read(user.values) // The values were checked when they were parsed.
		}
	}
	policy.Ceilings.Gres = gres.SpellOutTypes(policy.Ceilings.Gres, c.Gres)
	return policy
}
