// Package users looks up accounts through NSS.
//
// A static binary can read only /etc/passwd and /etc/group, and would miss LDAP
// and SSSD users, so this package asks getent and id, under the caller's deadline.
package users

import (
	"context"
	"errors"
	"fmt"
	"math/big"
	"os/exec"
	"os/user"
	"strconv"
	"strings"
	"time"
)

// ErrUnknown means that there is no such user or group.
var ErrUnknown = errors.New("not known on this node")

// lookups limits the helper processes that run at once.
var lookups = make(chan struct{}, 8)

const numberLookupTimeout = 5 * time.Second

// An Account is a line of the password database.
type Account struct {
	Name        string
	UID, GID    uint32
	Home, Shell string
}

func run(ctx context.Context, program string, args ...string) (string, error) {
	select {
	case lookups <- struct{}{}:
		defer func() { <-lookups }()
	case <-ctx.Done():
		return "", ctx.Err()
	}
	command := exec.CommandContext(ctx, program, args...)
	command.Env = []string{}
	output, err := outputOf(command)
	if ctx.Err() != nil {
		return "", fmt.Errorf("%s did not answer; check the name service: %w", program, ctx.Err())
	}
	return strings.TrimSpace(output), err
}

// getent returns the fields of one entry.
func getent(ctx context.Context, database, key string, fields int) ([]string, error) {
	if key == "" || key[0] == '-' || strings.ContainsRune(key, 0) {
		return nil, ErrUnknown
	}
	line, err := run(ctx, "getent", database, key)
	entry := strings.Split(line, ":")
	if _, refused := errors.AsType[*exec.ExitError](err); refused || (err == nil && len(entry) < fields) {
		return nil, ErrUnknown
	}
	return entry, err
}

func parseID(text string) (uint32, error) {
	id, err := strconv.ParseUint(text, 10, 32)
	return uint32(id), err
}

// Lookup finds an account by its name or number. A string of digits is tried as a name
// only if no account has that number.
func Lookup(ctx context.Context, nameOrUID string) (Account, error) {
	// getent treats anything that looks like a number as a uid, and would wrap 4294967296
	// around to root.
	if _, isNumber := new(big.Int).SetString(strings.TrimSpace(nameOrUID), 10); !isNumber {
		return lookup(ctx, nameOrUID)
	}
	if uid, err := parseID(nameOrUID); err == nil {
		if account, err := LookupUID(ctx, uid); !errors.Is(err, ErrUnknown) {
			return account, err
		}
	}
	// Some sites use student numbers as user names. Check the name of the result, because
	// id falls back to treating digits as a uid.
	if uid, err := UIDOfName(ctx, nameOrUID); err == nil {
		if account, err := LookupUID(ctx, uid); err != nil || account.Name == nameOrUID {
			return account, err
		}
	}
	return Account{}, fmt.Errorf("user %q: %w", nameOrUID, ErrUnknown)
}

func lookup(ctx context.Context, nameOrUID string) (Account, error) {
	entry, err := getent(ctx, "passwd", nameOrUID, 7)
	if errors.Is(err, exec.ErrNotFound) {
		entry, err = lookupInFiles(nameOrUID)
	}
	if err != nil {
		return Account{}, fmt.Errorf("user %q: %w", nameOrUID, err)
	}
	uid, errUID := parseID(entry[2])
	gid, errGID := parseID(entry[3])
	return Account{Name: entry[0], UID: uid, GID: gid, Home: entry[5], Shell: entry[6]}, errors.Join(errUID, errGID)
}

// lookupInFiles reads /etc/passwd. It is the fallback in a container that has no getent,
// and so has no NSS either.
func lookupInFiles(nameOrUID string) ([]string, error) {
	found, err := user.Lookup(nameOrUID)
	if err != nil {
		if found, err = user.LookupId(nameOrUID); err != nil {
			return nil, ErrUnknown
		}
	}
	return []string{found.Username, "", found.Uid, found.Gid, "", found.HomeDir, "/bin/sh"}, nil
}

// LookupUID finds an account by its number.
func LookupUID(ctx context.Context, uid uint32) (Account, error) {
	return lookup(ctx, strconv.FormatUint(uint64(uid), 10))
}

// ParseUID returns the uid for a name or number. Unlike Lookup, it accepts a number that
// has no account, because a user who has been removed can still have jobs and records.
func ParseUID(ctx context.Context, nameOrUID string) (uint32, error) {
	// A number must also work while the name service hangs.
	if uid, err := parseID(nameOrUID); err == nil {
		ctx, cancel := context.WithTimeout(ctx, numberLookupTimeout)
		defer cancel()
		if account, err := Lookup(ctx, nameOrUID); err == nil {
			return account.UID, nil
		}
		return uid, nil
	}
	account, err := Lookup(ctx, nameOrUID)
	return account.UID, err
}

// UIDOfName returns the uid of a user name. Unlike getent, it treats a string of digits as a name.
func UIDOfName(ctx context.Context, name string) (uint32, error) {
	number, err := run(ctx, "id", "-u", "--", name)
	if _, refused := errors.AsType[*exec.ExitError](err); refused || name == "" {
		err = ErrUnknown
	}
	if err != nil {
		return 0, fmt.Errorf("user %q: %w", name, err)
	}
	return parseID(number)
}

// groups lists all the groups that a login of the account gets.
func (a Account) groups(ctx context.Context) ([]uint32, error) {
	output, err := run(ctx, "id", "-G", "--", a.Name)
	ids := strings.Fields(output)
	if errors.Is(err, exec.ErrNotFound) {
		ids, err = (&user.User{Username: a.Name, Gid: strconv.FormatUint(uint64(a.GID), 10)}).GroupIds()
	}
	if err != nil {
		return nil, fmt.Errorf("list the groups of %q: %w", a.Name, err)
	}
	groups := make([]uint32, len(ids))
	for i, id := range ids {
		if groups[i], err = parseID(id); err != nil {
			return nil, fmt.Errorf("list the groups of %q: %w", a.Name, err)
		}
	}
	return groups, nil
}

// LookupGroup finds a group's number.
func LookupGroup(ctx context.Context, name string) (uint32, error) {
	// Try /etc/group first. The group is usually there, and this saves starting a process
	// for each user's job.
	if local, err := user.LookupGroup(name); err == nil {
		return parseID(local.Gid)
	}
	entry, err := getent(ctx, "group", name, 3)
	if errors.Is(err, exec.ErrNotFound) {
		err = ErrUnknown
	}
	if err != nil {
		return 0, fmt.Errorf("group %q: %w", name, err)
	}
	return parseID(entry[2])
}
