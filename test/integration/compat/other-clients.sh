#!/bin/bash
# Sends the command lines of clients that the tests do not run, and checks what each would read.
set -eu
# shellcheck source=test/integration/compat/helpers.sh
. "$(dirname "$0")/helpers.sh"

# Snakemake's executor plugin
run=0b7e-$$
expect 'PARTITION.main\*' "$(sinfo -o %P)"
expect '.*MaxArraySize += 1000000.MinJobAge += 300 sec.*' "$(scontrol show config)"
id=$(sbatch --parsable --job-name $run --output "$PWD/logs/%j.log" --export=ALL --comment rule_a -A lab -p main -t 5 --mem 64 --nodes=1 \
	--ntasks=1 --cpus-per-task=1 -D "$PWD" --wrap="srun -n1 --cpu-bind=q --cpus-per-task=1 $overrun" 2>&1)
expect '[0-9]+' "$id"
finish "$id"
expect "$id.OUT_OF_MEMORY" "$(sacct -X --parsable2 --clusters all --noheader --format=JobIdRaw,State --starttime 2020-01-05T10:00 --endtime now --name $run)"
expect "$id.OUT_OF_MEMORY" "$(squeue '--format=%i|%T' --states=all --noheader --name $run)"
expect 'out of memory: .* memory limit of 64M .*' "$(sacct -j "$id.0" --format=Reason --noheader)"
expect '' "$(sacct -j "$id.1" --format=Reason --noheader)"
expect 'guest +' "$(sacct -j "$id" -n -X -o nodelist%-256)"
expect "$id\|$run\|rule_a\|.*\|1\|1\|\|64M.$id.batch\|.*$id.0\|dd\|.*\|[0-9]+[KM]\|" \
	"$(sacct --name=$run --parsable2 --noheader --format=JobID,JobName,Comment,Elapsed,TotalCPU,NNodes,NCPUS,MaxRSS,ReqMem)"
expect ' +lab ' "$(sacctmgr -n -s list user "$USER" format=account%256)"
expect '.*ignored.account=lab ignored.comment=rule_a ignored.partition=main .*' "$(stepmgr list --all --json --name $run | tr -d '\n ' | tr -s '",' ' ')"

# Cromwell
said=$(sbatch -J cromwell -D "$PWD" -o out -e err -t 600 -p short -c 2 --mem-per-cpu=80 --wrap 'until [ -e go ]; do sleep 0.3; done')
squeue -j "${said##* }" >/dev/null
touch go
finish "${said##* }"
expect '.*status 1, with a message' "$(try squeue -j "${said##* }")"
expect '' "$(squeue --noheader --format='%i %t' --job "${said##* }")"

# Toil
expect 'PARTITION GRES TIMELIMIT PRIO_TIER CPUS MEMORY.main\* \(null\) infinite 1 2 [0-9]+' "$(sinfo -a -o '%P %G %l %p %c %m')"
said=$(sbatch -J toil_job_1_x --signal=B:INT@30 --export=ALL,OMP_NUM_THREADS=1 --mem=100 --cpus-per-task=1 --time=0:600 -o o -e e --wrap='exec false')
finish "${said##* }"
expect "${said##* }\|FAILED\|1:0.*" "$(sacct -n -j "${said##* },999999" --format JobIDRaw,State,ExitCode -P -S 1970-01-01)"

# clustermq and batchtools
said=$(printf '%s\n' '#!/bin/sh' '#SBATCH --job-name=cmq' '#SBATCH --output=/dev/null' '#SBATCH --error=/dev/null' '' '## resources' \
	'#SBATCH --mem-per-cpu=200' '#SBATCH --array=1-3' '#SBATCH --cpus-per-task=1' "#SBATCH --partition=''" 'sleep 1000' | sbatch)
id=${said##* }
running() { squeue --user="$USER" --states=R,S,CG,RS,SI,SO,ST --noheader --format=%i -r; }
two_run() { [ "$(running | wc -l)" = 2 ]; }
await two_run
expect "${id}_1.${id}_2" "$(running)"
expect '2/0/0/2 alloc' "$(sinfo -h -o '%C %t')"
expect "${id}_3" "$(squeue --user="$USER" --states=PD,CF,RF,RH,RQ,SE --noheader --format=%i -r)"
scancel --name cmq
finish "$id"
expect 'CANCELLED.CANCELLED.CANCELLED' "$(sacct -X -n -P -o state -j "$id")"

echo 'all checks have passed'
