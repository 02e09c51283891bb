// Package plan works out what to change on a node so that it boots with cgroup v2
// alone. It changes nothing itself.
package plan

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/stepmgr/stepmgr/migrate"
)

// A Plan lists the steps that take a node from its present mode to unified.
type Plan struct {
	Mode    migrate.Mode `json:"mode"`
	Summary string       `json:"summary"`
	// Steps are in order, and empty if there is nothing to do on this node.
	Steps []Step `json:"steps"`
	// KernelArgs is nil if the kernel's command line can stay.
	KernelArgs *KernelArgs `json:"kernel_args"`
}

// A Step is one thing to do or to know.
type Step struct {
	// Code is stable, and appears at most once in a plan.
	Code    string   `json:"code"`
	Title   string   `json:"title"`
	Details []string `json:"details"`
	// Commands are for a root shell.
	Commands []string `json:"commands"`
	// Manual is true if the administrator must do more than run the step's commands.
	Manual bool `json:"manual"`
}

// Make examines the node that it runs on.
func Make(ctx context.Context) (Plan, error) {
	f, err := gather(ctx)
	if err != nil {
		return Plan{}, err
	}
	return f.plan(), nil
}

func (f facts) plan() Plan {
	p := Plan{Mode: f.layout.Mode, Steps: []Step{}}
	var steps []Step
	switch unified := p.Mode == migrate.Unified; {
	case f.inContainer():
		p.Summary = fmt.Sprintf("This is a container, and its host decides the cgroup mode, which is %s. Run \"stepmgr migrate plan\" on the host.", p.Mode)
	case unified && len(f.onV1) == 0:
		p.Summary = "This node is unified: there is nothing to do."
		if f.psiOff() {
			p.Summary += " For pressure figures, boot with psi=1."
		}
	case unified:
		p.Summary = fmt.Sprintf("This node is unified, but cgroup v1 still holds %s, which v2 therefore lacks.", strings.Join(f.onV1, ", "))
		steps = slices.Concat(f.users(), []Step{f.fstab(), f.mountUnits(), f.strayMounts()}, f.restart())
	default:
		p.Summary = fmt.Sprintf("This node is %s. These steps make it unified; nothing has been changed.", p.Mode)
		p.KernelArgs = f.kernelArgs()
		steps = slices.Concat(
			[]Step{f.kernelVersion(), f.systemdVersion()},
			f.users(),
			[]Step{f.joinControllers(), f.fstab(), f.mountUnits(), f.initWrapper(), f.bootLoader(p.KernelArgs)},
			f.restart())
	}
	for _, s := range steps {
		// A step that has nothing to say does not apply here.
		if len(s.Details)+len(s.Commands) > 0 {
			s.Details, s.Commands = append([]string{}, s.Details...), append([]string{}, s.Commands...)
			p.Steps = append(p.Steps, s)
		}
	}
	return p
}

func (s *Step) say(text string)    { s.Details = append(s.Details, text) }
func (s *Step) run(command string) { s.Commands = append(s.Commands, command) }

// ask adds a detail that the administrator must act on, and marks the step as manual.
func (s *Step) ask(text string) {
	s.Manual = true
	s.say(text)
}

func (f facts) restart() []Step {
	drain := Step{Code: "drain", Title: "Drain the node"}
	drain.ask("Send no new jobs, and wait until none is listed. A reboot ends running jobs; the history is kept.")
	reboot := Step{Code: "reboot", Title: "Reboot", Commands: []string{"systemctl reboot"}}
	if !f.systemdBooted() {
		reboot.Commands = []string{"reboot"}
	}
	verify := Step{Code: "verify", Title: "Check that the node is unified and healthy", Commands: []string{"stepmgr doctor"}}
	if f.slurm != "" {
		drain.run(`scontrol update nodename="$(hostname -s)" state=drain reason="cgroup v2"`)
		drain.run(`squeue --nodelist="$(hostname -s)"`)
		verify.Commands[0] += ` && scontrol update nodename="$(hostname -s)" state=resume`
	}
	drain.run("stepmgr list")
	return []Step{drain, reboot, verify}
}
