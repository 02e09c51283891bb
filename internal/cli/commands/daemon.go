package commands

import (
	"cmp"
	"os"
	"strconv"

	"github.com/spf13/cobra"

	"github.com/stepmgr/stepmgr/client"
	"github.com/stepmgr/stepmgr/internal/base/paths"
	"github.com/stepmgr/stepmgr/internal/config"
	"github.com/stepmgr/stepmgr/internal/node/hardware"
	"github.com/stepmgr/stepmgr/internal/node/jobsonly"
	"github.com/stepmgr/stepmgr/internal/server/daemon"
	"github.com/stepmgr/stepmgr/migrate"
)

func daemonCommand() *cobra.Command {
	var options daemon.Options
	var check, reload, cleanUp bool
	command := &cobra.Command{
		Use:   "daemon [flags]",
		Short: "Run the manager",
		Long: `daemon runs the manager in the foreground: the system's as root, and otherwise your
own. stepmgr.service runs it; with nothing installed, the other commands start one
on demand. It takes over from such a manager. Stopping it touches no job.`,
		RunE: func(command *cobra.Command, _ []string) error {
			if cleanUp && (check || reload || options.Config != "") {
				return usageError(command, "--clean-up takes no other flag")
			} else if check && reload {
				warn("--check only checks, so --reload is ignored; a reload checks the configuration too")
			} else if reload && options.Config != "" {
				warn("--config is ignored, because the manager reloads the file that it was started with")
			}
			switch {
			case check:
				return checkSettings(options.Config)
			case cleanUp:
				return daemon.CleanUp()
			case reload:
				return (&client.Client{Socket: paths.Own().Socket()}).Reload(command.Context())
			}
			err := daemon.Run(options)
			if daemon.MayPass(err) {
				say(err.Error())
				return exitStatus(daemon.ExitTryAgain)
			}
			return err
		},
	}
	// If socket activation has started the service with a bad command line, it must still
	// answer the waiting clients with that error.
	badUsage := func(err error) error {
		if err == nil || os.Getenv("LISTEN_PID") != strconv.Itoa(os.Getpid()) {
			return err
		}
		return cmp.Or(daemon.Run(daemon.Options{BadUsage: err}), err)
	}
	command.Args = func(command *cobra.Command, args []string) error { return badUsage(arguments()(command, args)) }
	command.SetFlagErrorFunc(func(command *cobra.Command, err error) error {
		return badUsage(command.Root().FlagErrorFunc()(command, err))
	})
	flags := command.Flags()
	flags.SortFlags = false
	nameFlag(flags, &options.Config, "config", checkNotEmpty, "read the settings from `FILE`")
	flags.BoolVar(&check, "check", false, "only check the configuration")
	flags.BoolVar(&reload, "reload", false, "have the running manager read its configuration again")
	flags.BoolVar(&cleanUp, "clean-up", false, "undo what outlasts the manager")
	flags.BoolVar(&options.OnDemand, "on-demand", false, "exit when idle")
	flags.Lookup("on-demand").Hidden = true
	return command
}

// checkSettings prints the warnings that a manager would log. If file is "", it checks the
// default file.
func checkSettings(file string) error {
	settings, err := config.Load(cmp.Or(file, paths.Own().Config), file != "")
	settings.WarnOfCards(hardware.Pool(settings.Gres))
	for _, warning := range settings.Warnings {
		warn(warning)
	}
	if err != nil || !jobsonly.Wanted(settings) {
		return err
	}
	layout, err := migrate.Detect()
	if err != nil {
		return err
	}
	if obstacle := jobsonly.FindObstacle(settings, paths.Own(), layout); obstacle != nil {
		warn(obstacle.String())
	}
	return nil
}
