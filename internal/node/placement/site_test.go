package placement

import (
	"maps"
	"testing"

	"github.com/stepmgr/stepmgr/migrate"
)

func TestEnclosing(t *testing.T) {
	const job = "/stepmgr.slice/stepmgr-42.slice"
	const payload = job + "/stepmgr-42-0.scope/payload"
	const slurm = "/system.slice/slurmstepd.scope"
	step := Enclosure{Path: job, Slice: "stepmgr-42.slice", Scope: "stepmgr-42-0.scope"}
	for path, want := range map[string]Enclosure{
		"/":                                {},
		"/system.slice/stepmgr.service":    {},
		job:                                {},
		payload:                            step,
		payload + "/anchor":                step,
		job + "/stepmgr-42-0.scope/anchor": {Path: job, Slice: step.Slice, Scope: step.Scope, Anchor: true},
		payload + "/stepmgr-u1.slice/stepmgr-u1.scope/payload":       {Path: payload + "/stepmgr-u1.slice", Slice: "stepmgr-u1.slice", Scope: "stepmgr-u1.scope"},
		slurm + "/job_7/step_0/slurm":                                {Path: slurm + "/job_7", Slurm: true},
		slurm + "/job_7/stepmgr-42.slice/stepmgr-42-0.scope/payload": {Path: slurm + "/job_7/stepmgr-42.slice", Slice: step.Slice, Scope: step.Scope},
		slurm + "/system":              {},
		"/system.slice/slurmd.service": {},
	} {
		for _, hierarchy := range []string{"", "name=systemd"} {
			if got := Enclosing(migrate.Location{hierarchy: path}); got != want {
				t.Errorf("%s: want %+v, have %+v", path, want, got)
			}
		}
	}
}

func TestEnclosingFindsTheStepOfSlurmsTasks(t *testing.T) {
	for _, job := range []string{"/system.slice/slurmstepd.scope/job_7", "/hpc.slice/node1_slurmstepd.scope/s5K1KKYAYG5D00"} {
		for _, step := range []string{"/step_0", "/step_batch"} {
			got := Enclosing(migrate.Location{"": job + step + "/user/task_special"})
			if want := (Enclosure{Path: job, Slurm: true, SlurmStep: job + step}); got != want {
				t.Errorf("want %+v, have %+v", want, got)
			}
		}
	}
}

func TestEnclosingFindsSlurmOnV1(t *testing.T) {
	at := migrate.Location{"name=systemd": "/system.slice/slurmd.service", "memory": "/slurm_node1/uid_1001/job_7/step_batch"}
	if got, want := Enclosing(at), (Enclosure{Path: "/slurm_node1/uid_1001/job_7", Slurm: true}); got != want {
		t.Errorf("want %+v, have %+v", want, got)
	}
}

func TestOutside(t *testing.T) {
	got := Outside(migrate.Location{
		"":        "/stepmgr.slice/stepmgr-1.slice/stepmgr-1.scope/payload/stepmgr-2.slice/stepmgr-2.scope/payload",
		"freezer": "/stepmgr-1.slice/stepmgr-1.scope/payload",
		"devices": "/system.slice/stepmgr-ondemand.service",
	})
	if want := (migrate.Location{"": "/stepmgr.slice", "freezer": "/"}); !maps.Equal(got, want) {
		t.Errorf("want %v, have %v", want, got)
	}
}
