package compat

import (
	"cmp"
	"context"
	"errors"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/stepmgr/stepmgr/internal/cli/compat/forms"
	"github.com/stepmgr/stepmgr/internal/cli/compat/getopt"
	"github.com/stepmgr/stepmgr/internal/cli/compat/jobs"
	"github.com/stepmgr/stepmgr/internal/cli/compat/table"
)

func sacctmgrCommand() command {
	return command{run: sacctmgr, options: getopt.Of(`associations,s help,h immediate,i noheader,n parsable,p parsable2,P quiet,Q readonly,r usage verbose,v version,V`),
		usage: `Usage: sacctmgr [-n] [-P] [-s] list user [USER] [format=Account%20,User]

stepmgr has no accounts, and accepts any name for one. For the programs that check a name first,
this lists the one in SBATCH_ACCOUNT, and those that your jobs have named since midnight.`}
}

func sacctmgr(ctx context.Context, options []getopt.Option, words []string) error {
	if len(words) < 2 || !slices.Contains([]string{"list", "show"}, strings.ToLower(words[0])) || !strings.HasPrefix(strings.ToLower(words[1]), "user") {
		return errors.New("stepmgr has no accounts to manage, and supports only \"list user\"; see --help")
	}
	uid, format := uint32(os.Geteuid()), "User,Account"
	for _, word := range words[2:] {
		if key, value, _ := strings.Cut(word, "="); strings.EqualFold(key, "format") {
			format = value
		}
	}
	t, err := table.Fields[string]{
		{Name: "Account", Title: "Account", Width: 10, Value: func(account string) string { return account }},
		{Name: "User", Title: "User", Width: 10, Value: func(string) string { return userNames.User(uid) }},
	}.ParseAccounting(format)
	midnight, _ := forms.ParseDate("today", time.Now())
	recent, errQuery := jobs.Query{UIDs: []uint32{uid}, Finished: true, Since: midnight}.Run(ctx)
	if err = cmp.Or(err, errQuery); err != nil {
		return err
	}
	accounts, header := []string{os.Getenv("SBATCH_ACCOUNT")}, true
	for _, job := range recent {
		accounts = append(accounts, job.Note("account"))
	}
	for _, option := range options {
		if header = header && option.Name != "noheader"; strings.HasPrefix(option.Name, "parsable") {
			t.Parsable("|", option.Name == "parsable")
		}
	}
	slices.Sort(accounts)
	return t.Write(os.Stdout, header, slices.Values(slices.DeleteFunc(slices.Compact(accounts), func(account string) bool { return account == "" })))
}
