// Package request translates the options of sbatch and srun into requests for stepmgr. It
// reads no file and talks to no manager.
package request

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/stepmgr/stepmgr/internal/cli/compat/forms"
	"github.com/stepmgr/stepmgr/internal/cli/compat/getopt"
)

// Each of Slurm's options is honoured, ignored or refused. The refused ones are listed
// too, so that the error can name them, and so that an abbreviation that is ambiguous in
// Slurm is also ambiguous here.
const (
	honoured = `chdir,D= cpus-per-gpu= cpus-per-task,c= error,e= exclusive? export= gpus,G= gpus-per-node= gpus-per-task= gres=
		help,h input,i= job-name,J= mem= mem-per-cpu= mem-per-gpu= mincpus= nodes,N= ntasks,n= ntasks-per-gpu= ntasks-per-node= tasks-per-node=
		oom-kill-step? open-mode= output,o= overcommit,O quiet,Q signal= time,t= usage version,V`
	honouredBySbatch = `array,a= begin,b= dependency,d= hold,H ignore-pbs kill-on-invalid-dep= nice? no-requeue parsable requeue wait,W wrap=`
	honouredBySrun   = `exact jobid= label,l overlap`

	ignored = `account,A= acctg-freq= cluster-constraint= clusters,M= comment= constraint,C= contiguous core-spec,S= cores-per-socket= cpu-freq=
		delay-boot= distribution,m= exclude,x= extra= extra-node-info,B= gpu-bind= gpu-freq= gres-flags= hint= mail-type= mail-user= mcs-label=
		mem-bind= network= no-kill,k? nodefile,F= nodelist,w= ntasks-per-core= ntasks-per-socket= oversubscribe,s partition,p= prefer= profile=
		propagate? qos,q= reservation= resv-ports? segment= sockets-per-node= spread-job stepmgr switches= thread-spec= threads-per-core=
		time-min= tmp= tres-bind= use-min-nodes verbose,v wckey=`
	ignoredBySbatch = `batch= get-user-env? wait-all-nodes=`
	ignoredBySrun   = `cpu-bind= cpu_bind= disable-status,X kill-on-bad-exit,K? mpi= msg-timeout= preserve-env,E pty? quit-on-interrupt
		relative,r= slurmd-debug= unbuffered,u whole`

	refused = `bb= bbf= container= container-id= deadline= gid= gpus-per-socket= licenses,L= priority= reboot test-only tres-per-task= uid=`

	refusedBySbatch = `export-file=`
	refusedBySrun   = `bcast? begin,b= dependency,d= epilog= het-group= hold,H immediate,I? multi-prog nice? no-allocate,Z prolog= task-epilog= task-prolog= wait,W=`
)

// SbatchOptions lists all the options that sbatch recognises.
func SbatchOptions() getopt.Table {
	return getopt.Of(honoured, honouredBySbatch, ignored, ignoredBySbatch, refused, refusedBySbatch)
}

// SrunOptions lists all the options that srun recognises.
func SrunOptions() getopt.Table {
	return getopt.Of(honoured, honouredBySrun, ignored, ignoredBySrun, refused, refusedBySrun)
}

// Options has the last value of each option that was given, by its long name.
type Options map[string]string

// Merge puts together options from several sources. A later source wins over an earlier one.
func Merge(sources ...[]getopt.Option) (Options, error) {
	// Some options are alternative ways to set the same thing. One source may use only one of them.
	sets := map[string]string{"mem": "memory", "mem-per-cpu": "memory", "mem-per-gpu": "memory", "cpus-per-task": "CPUs", "cpus-per-gpu": "CPUs"}
	merged := Options{}
	for _, source := range sources {
		setBy := map[string]string{}
		for _, option := range source {
			name := option.Name
			switch thing := sets[name]; {
			case name == "tasks-per-node":
				name = "ntasks-per-node"
			case name == "requeue":
				delete(merged, "no-requeue")
			case setBy[thing] != "" && setBy[thing] != name:
				return nil, fmt.Errorf("--%s and --%s both set the %s; keep one", setBy[thing], name, thing)
			case thing != "":
				setBy[thing] = name
				maps.DeleteFunc(merged, func(other, _ string) bool { return sets[other] == thing })
			}
			merged[name] = option.Value
		}
	}
	return merged, nil
}

// Has reports whether an option was given.
func (o Options) Has(name string) bool {
	_, given := o[name]
	return given
}

// checkSupport returns an error for the first refused option, and notes for the ignored ones.
func (o Options) checkSupport(ignored, refused getopt.Table) (notes forms.Notes, err error) {
	for _, name := range slices.Sorted(maps.Keys(o)) {
		if refused.Has(name) {
			return nil, fmt.Errorf("--%s is not supported by stepmgr; remove it", name)
		} else if ignored.Has(name) {
			notes.Ignore(name, o[name])
		}
	}
	return notes, nil
}

// FromEnvironment returns the options that variables such as SBATCH_PARTITION stand for.
// prefix is "SBATCH_", or "SLURM_" for srun.
func FromEnvironment(prefix string, getenv func(string) string) (options []getopt.Option) {
	variables := `ACCOUNT:account CONSTRAINT:constraint EXCLUSIVE:exclusive GPUS:gpus GPUS_PER_NODE:gpus-per-node GPUS_PER_TASK:gpus-per-task
		GRES:gres JOB_NAME:job-name MEM_PER_CPU:mem-per-cpu MEM_PER_GPU:mem-per-gpu MEM_PER_NODE:mem CPUS_PER_GPU:cpus-per-gpu
		OPEN_MODE:open-mode PARTITION:partition QOS:qos RESERVATION:reservation SIGNAL:signal TIMELIMIT:time WCKEY:wckey`
	if prefix == "SBATCH_" {
		variables += ` ARRAY_INX:array ERROR:error EXPORT:export IGNORE_PBS:ignore-pbs INPUT:input NO_REQUEUE:no-requeue OUTPUT:output OVERCOMMIT:overcommit REQUEUE:requeue WAIT:wait`
	}
	for pair := range strings.FieldsSeq(variables) {
		variable, name, _ := strings.Cut(pair, ":")
		if value := getenv(prefix + variable); value != "" {
			// People set this variable to 1 as they would any other switch, but 1 is not a
			// value of the option.
			if name == "exclusive" && value == "1" {
				value = ""
			}
			options = append(options, getopt.Option{Name: name, Value: value})
		}
	}
	return options
}

// FromJob returns the options that a step inherits from the variables of the job that it runs in.
func FromJob(getenv func(string) string, given Options) (options []getopt.Option) {
	countsTasks := given.Has("ntasks-per-node") || given.Has("ntasks-per-gpu")
	for _, pair := range [][2]string{
		{"SLURM_NTASKS", "ntasks"}, {"SLURM_CPUS_PER_TASK", "cpus-per-task"}, {"SRUN_CPUS_PER_TASK", "cpus-per-task"},
		{"SLURM_OVERCOMMIT", "overcommit"}, {"SLURM_OPEN_MODE", "open-mode"}, {"SLURM_EXPORT_ENV", "export"}, {"SRUN_EXPORT_ENV", "export"},
		{"SLURM_EXACT", "exact"}, {"SLURM_OVERLAP", "overlap"}, {"SLURM_LABELIO", "label"},
	} {
		if value := getenv(pair[0]); value != "" && (pair[1] != "ntasks" || !countsTasks) {
			options = append(options, getopt.Option{Name: pair[1], Value: value})
		}
	}
	return options
}
