#!/bin/bash
# Sends the command lines of Nextflow's Slurm executor, and checks what Nextflow would read.
set -eu
here=$(dirname "$0")
# shellcheck source=test/integration/compat/helpers.sh
. "$here/helpers.sh"

# task NAME COMMAND DIRECTIVE... submits a task from a directory of its own, and sets $id.
task() {
	mkdir "$1"
	echo "$2" >"$1/.command.sh"
	{
		echo '#!/bin/bash'
		printf '#SBATCH %s\n' "-J nf-$1_(1)" "-o $PWD/$1/.command.log" --no-requeue '--signal B:USR2@30' "${@:3}"
		cat "$here/nextflow-wrapper"
	} >"$1/.command.run"
	said=$(cd "$1" && sbatch .command.run 2>&1)
	expect 'Submitted batch job [0-9]+' "$said"
	id=${said##* }
}

queue() { squeue --noheader -o '%i %t' -t all "$@"; }

# ends NAME EXITCODE STATE waits for the job $id.
ends() {
	finish "$id"
	expect "$2" "$(cat "$1/.exitcode")"
	expect "$id $3" "$(queue -u "$USER" | grep "^$id ")"
}

task late 'sleep 1000' '-t 00:01:00'
late=$id

task good 'echo hello' '-c 1' '-t 00:10:00' '--mem 100M' '-p short,long' '-A lab'
ends good 0 CD
expect hello "$(cat good/.command.log)"
expect "$id CD" "$(queue -p short,long -u "$USER")"
expect "$id CD" "$(queue --only-job-state | grep "^$id ")"

task bad 'exit 3'
ends bad 3 F

task hungry "$overrun" '--mem 64M'
ends hungry 137 OOM
expect '.*out of memory: .* memory limit of 64M .*' "$(cat hungry/.command.log)"

# By itself the wrapper writes 0 here, and Nextflow would go on with a cut result.
for try in 1 2 3 4 5; do
	task "piped$try" "$overrun | cat" '--mem-per-cpu 64M'
	ends "piped$try" 137 OOM
done

task cancelled 'touch ready; sleep 1000'
await test -e cancelled/ready
running=$id
task sweep true '--array 0-2' '--hold'
expect "${id}_0 PD.${id}_1 PD.${id}_2 PD" "$(queue -u "$USER" | grep "^${id}_")"
timeout 10 scancel "$running" "${id}_0" "${id}_1" "${id}_2" $(seq 900001 900096)
finish "$id"
id=$running
ends cancelled 143 CA

# The warning reaches the wrapper alone, which then ends its task.
id=$late
ends late 140 F

expect '' "$(queue -u "$USER" | grep -Ev '^[0-9_]+ [A-Z]+$')"
echo 'all checks have passed'
