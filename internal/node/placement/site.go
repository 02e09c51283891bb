// Package placement makes and removes the cgroup tree of jobs and steps:
//
//	stepmgr-42.slice/        the job's limits
//	  stepmgr-42-0.scope/    one step
//	    anchor/
//	    payload/             its tasks and limits
//
// Each job has a Driver. Package systemd's driver makes the slice and the scopes as
// transient units. Package direct's makes them as plain directories beneath the cgroup of
// the job's creator. Package slurm's makes them beneath the cgroup of the Slurm job that the
// creator is in.
package placement

import (
	"regexp"
	"strings"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/cgroup"
	"github.com/stepmgr/stepmgr/internal/config"
	"github.com/stepmgr/stepmgr/internal/node/proc"
	"github.com/stepmgr/stepmgr/migrate"
	"github.com/stepmgr/stepmgr/scope"
)

const (
	prefix = "stepmgr"
	// TopSlice holds all jobs under systemd.
	TopSlice = prefix + ".slice"
	// VacatedLeaf is the child into which a cgroup's own processes are moved, so that the
	// cgroup can pass controllers on to jobs.
	VacatedLeaf = prefix + "-init"
	// PayloadLeaf is the child of a step's scope that holds its tasks.
	PayloadLeaf = "payload"

	// TasksLeaf is the child of a delegated payload in which the tasks start. In a cgroup
	// namespace, this name is the only sign to a process that it is inside a step.
	TasksLeaf = prefix + "-tasks"

	anchorLeaf = "anchor"
)

// A Site describes where one step's cgroups are, or are about to be. It is part of the saved
// state.
type Site struct {
	Systemd bool   `json:"systemd"`
	Slice   string `json:"slice"`
	Scope   string `json:"scope"`
	// Root is the cgroup in which stepmgr makes the slice's directory itself. Under direct
	// placement it covers all the job's hierarchies, and otherwise only those that systemd
	// ignores.
	Root migrate.Location `json:"root"`
	// Job is the slice in every hierarchy. It is nil until the job has been opened.
	Job migrate.Location `json:"job"`
	// CPU is the slice in the v1 hierarchies of cpu and cpuacct, if those are not delegated
	// to the job. Job then lacks those hierarchies, and the cgroups in them may not exist.
	CPU migrate.Location `json:"cpu,omitempty"`
	// Delegated says that the job's owner may make cgroups in the payload.
	Delegated bool `json:"delegated,omitempty"`
	// PrivateDirs hold the job's private directories on the node's disks. Only a main step has them.
	PrivateDirs []string `json:"private_dirs,omitempty"`
	// Slurm is set for a job inside a Slurm job. Root is then the Slurm job's cgroup.
	Slurm *SlurmStep `json:"slurm,omitempty"`
}

// A SlurmStep is the Slurm step from which a job gets its limits, and with which the job
// ends.
type SlurmStep struct {
	// Job is Slurm's number for its job.
	Job string `json:"job"`
	// Cgroup is the step's path on cgroup v2, and Stepd is its slurmstepd.
	Cgroup string  `json:"cgroup"`
	Stepd  proc.ID `json:"stepd"`
	// MayBeEmpty says that the step goes on without processes, as the extern step does from Slurm 25.05.
	MayBeEmpty bool `json:"may_be_empty,omitempty"`
}

// InCPU returns the site as it is in the hierarchies of the field CPU.
func (s Site) InCPU() Site {
	s.Job = s.CPU
	return s
}

// CountsCPU reports whether the step's cgroup in the hierarchies of the field CPU has
// counted all its CPU time. systemd moves the processes out whenever it rearranges those
// hierarchies. It moves the anchor too, so the count is complete if the anchor is still
// there.
func (s Site) CountsCPU(node *migrate.Node) bool {
	anchors, _ := node.Group(s.InCPU().Anchor()).Procs()
	return len(anchors) > 0
}

// Placement names the way in which the site is made.
func (s Site) Placement() string {
	if s.Systemd {
		return config.PlacementSystemd
	} else if s.Slurm != nil {
		return api.PlacementSlurm
	}
	return config.PlacementDirect
}

// ForStep returns the site of another step in the job whose site s is.
func (s Site) ForStep(job, step string) Site {
	s.Scope, s.Delegated, s.PrivateDirs = scope.Name("scope", prefix, job, step), false, nil
	return s
}

// Main returns the site of the job's main step.
func (s Site) Main() Site {
	s.Scope = s.JobScope()
	return s
}

// TasksPath is the path from the step's scope to the cgroup that its tasks are put in.
func (s Site) TasksPath() string {
	if s.Delegated {
		return PayloadLeaf + "/" + TasksLeaf
	}
	return PayloadLeaf
}

// Tasks is where the step's tasks are put.
func (s Site) Tasks() migrate.Location { return s.Whole().Child(s.TasksPath()) }

// Whole is the step's scope.
func (s Site) Whole() migrate.Location { return s.Job.Child(s.Scope) }

// Payload has the step's limits, and its tasks are in it or beneath it.
func (s Site) Payload() migrate.Location { return s.Whole().Child(PayloadLeaf) }

// Anchor is where the step's anchor is.
func (s Site) Anchor() migrate.Location { return s.Whole().Child(anchorLeaf) }

// JobScope is the name of the scope of the job's main step.
func (s Site) JobScope() string { return strings.TrimSuffix(s.Slice, ".slice") + ".scope" }

// IsMain reports whether the site is that of a main step, which makes and removes the job's slice.
func (s Site) IsMain() bool { return s.Scope == s.JobScope() }

// IsScope reports whether a unit is one of stepmgr's scopes.
func IsScope(unit string) bool {
	return strings.HasPrefix(unit, prefix+"-") && strings.HasSuffix(unit, ".scope")
}

// An Enclosure is the innermost job, of any manager, around a cgroup.
type Enclosure struct {
	// Path is the job's cgroup; it is empty outside of any job.
	Path string
	// Slice and Scope are set in a job of stepmgr, and Slurm in one of Slurm.
	Slice, Scope string
	Slurm        bool
	// SlurmStep is the cgroup of the step, for one of Slurm's tasks on cgroup v2.
	SlurmStep string
	// Anchor says that the cgroup is a step's anchor leaf.
	Anchor bool
}

// Enclosing finds the job around a location from its paths alone.
func Enclosing(at migrate.Location) Enclosure {
	var found Enclosure
	parts := strings.Split(at.Path(), "/")
	for i, part := range parts[:max(0, len(parts)-1)] {
		if strings.HasPrefix(part, prefix+"-") && strings.HasSuffix(part, ".slice") && IsScope(parts[i+1]) {
			found = Enclosure{
				Path: strings.Join(parts[:i+1], "/"), Slice: part, Scope: parts[i+1],
				Anchor: i+2 < len(parts) && parts[i+2] == anchorLeaf,
			}
		}
	}
	if found.Path != "" {
		return found
	}
	for _, path := range at {
		if !strings.Contains(path, "slurm") {
			continue
		}
		// Slurm's jobs are job_N under slurm/uid_N on v1, and anything but "system" in its scope on v2.
		job := regexp.MustCompile(`^.*/(slurm[^/]*/uid_\d+/job_\d+|[^/]*slurmstepd\.scope/[^/]+)`).FindString(path)
		if job != "" && !strings.HasSuffix(job, "/system") {
			found = Enclosure{Path: job, Slurm: true}
			if below := strings.Split(strings.TrimPrefix(at[""], job), "/"); len(below) > 2 && strings.HasPrefix(below[1], "step_") && below[2] == "user" {
				found.SlurmStep = job + "/" + below[1]
			}
			return found
		}
	}
	return Enclosure{}
}

// Outside returns the location just above the outermost job around at.
func Outside(at migrate.Location) migrate.Location {
	outside := migrate.Location{}
	for key, path := range at {
		if i := regexp.MustCompile(`/` + prefix + `-[^/]+\.slice/`).FindStringIndex(path); i != nil {
			outside[key] = "/" + strings.TrimPrefix(path[:i[0]], "/")
		}
	}
	return outside
}

// CannotPlace reports err as a problem of the node's setup, unless it is a temporary
// shortage.
func CannotPlace(err error) error {
	if cgroup.Shortage(err) {
		return err
	}
	return api.Errorf(api.Unenforceable, "cannot contain a job here: %v", err)
}
