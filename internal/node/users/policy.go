package users

import (
	"context"
	"errors"
	"fmt"
	"os/exec"
	"slices"
	"strconv"
	"strings"

	"github.com/stepmgr/stepmgr/internal/config"
)

// Policy returns the defaults and ceilings of a job's owner.
//
// The user database answers "unknown" during an outage, just as it does for a uid that has
// no account. So an owner whose name is unknown gets the strictest combination of the
// policies that could be theirs. If the database does not answer at all, Policy fails.
func (l *Logins) Policy(ctx context.Context, settings config.Config, uid uint32) (config.Policy, error) {
	if len(settings.Users) == 0 {
		return settings.PolicyFor(), nil
	}
	number := strconv.FormatUint(uint64(uid), 10)
	login, err := l.Lookup(ctx, uid)
	if login.Name != "" { // Ignore an error in looking up the groups, which do not matter here.
		return settings.PolicyFor(login.Name, number), nil
	}
	var names []string
	if errors.Is(err, ErrUnknown) {
		names, err = possibleNames(ctx, settings.Users, uid)
	}
	if err != nil {
		return config.Policy{}, fmt.Errorf("cannot tell which ceilings apply: %w", err)
	}
	policy := settings.PolicyFor(number)
	for _, name := range names {
		policy = policy.Stricter(settings.PolicyFor(name, number))
	}
	return policy, nil
}

// possibleNames lists the user names in the configuration that could belong to uid,
// because they are not known to belong to another uid.
func possibleNames(ctx context.Context, configured []config.User, uid uint32) ([]string, error) {
	var names []string
	for _, user := range configured {
		if _, notNumber := parseID(user.Name); notNumber != nil {
			names = append(names, user.Name)
		}
	}
	if len(names) == 0 {
		return nil, nil
	}
	// getent fails if any name is unknown, but still prints the others.
	found, err := run(ctx, "getent", append([]string{"passwd", "--"}, names...)...)
	if _, someUnknown := errors.AsType[*exec.ExitError](err); err != nil && !someUnknown && !errors.Is(err, exec.ErrNotFound) {
		return nil, err
	}
	for line := range strings.Lines(found) {
		if entry := strings.Split(line, ":"); len(entry) >= 7 {
			if other, err := parseID(entry[2]); err == nil && other != uid {
				names = slices.DeleteFunc(names, func(name string) bool { return name == entry[0] })
			}
		}
	}
	return names, nil
}
