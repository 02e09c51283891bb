## Settings of stepmgr, each shown at its default; see stepmgr.yaml(5). To change
## one, remove the "#" from its line and from its section's. Then:
##
##     stepmgr daemon --check && systemctl reload stepmgr
##
## The files stepmgr.d/*.yaml beside this one are read after it, and override it.

## Where new jobs go: "systemd" for slices and scopes, "direct" for plain cgroups
## beneath the caller's own, "auto" for systemd wherever it runs.
#placement: auto

## Besides root, members of this group may create jobs in the system's manager.
#group: stepmgr

#direct:
## On cgroup v2, a cgroup that holds processes cannot pass on controllers. This
## allows moving the processes of the caller's cgroup into a leaf below it.
#  move_processes: false

#slurm:
## This lets the owner of a Slurm job run steps inside it, without being in the group.
#  steps: true

#defaults:
## Time from SIGTERM to SIGKILL, where a new job gives no --grace.
#  grace: 10s
## Time from SIGKILL until a step that is not empty is called stuck, where a new
## job gives no --stuck-after. No user's step runs hooks.stuck any sooner.
#  stuck_after: 60s
## How long processes that outlive a command may go on, where a new job gives no
## --wait-stragglers: a duration, or "working" for as long as they work, up to 30s.
#  wait_stragglers: working
## A new job's --on-oom, where it gives none: "continue", "term" or "kill".
#  on_oom: continue
## A new job's --signal, where it gives none, such as USR1@90s.
#  signal: none
## A new job's --mem, where it gives none. 0 is no limit.
#  mem: 0
## A new job's --cpus, where it gives neither that nor --cpuset.
#  cpus: 0
## A new job's --pids, where it gives none.
#  pids: 0
## A new job's --time, where it gives none.
#  time: 0
## With true, a new job has --contain, unless it gives --contain=false.
#  contain: false
## The same for --delegate.
#  delegate: false
## The same for --private-tmp: true, false, or a size such as 10G.
#  private_tmp: false

#timeouts:
## How long a start may take before it is undone. At least 1s.
#  start: 30s
## How long a suspension may take before it is undone. At least 100ms.
#  suspend: 10s

#per_user:
## How many live steps one user may have, each job's main step included.
#  steps: 4096
## How many unfinished submissions one user may have. An array counts as one.
#  pending: 20000
## The most that is stored of one user's submissions, with their environments. At least 1M.
#  pending_bytes: 256M
## The most kept output of one user. At least 1M.
#  output_bytes: 2G
## The most --mem of all of one user's live jobs together. 0 is no ceiling.
#  mem: 0
## The most CPUs that they may hold together.
#  cpus: 0
## The most of the pool that they may hold together, such as "gpu:2".
#  gres: ""
## The most --pids of each job.
#  pids: 0
## The most --time of each job.
#  time: 0

## Other defaults and ceilings for single users, with items such as
## {name: alice, defaults: {mem: 4G}, ceilings: {mem: 64G, gres: "gpu:4"}}.
#users: []

## The pool that --gres takes from, with items such as
## {name: gpu, type: a100, files: "/dev/nvidia[0-3]"} or {name: licence, count: 4}.
## multiple_files in place of files are one resource together.
## {name: gpu, detect: true} finds NVIDIA's and AMD's cards. env: [cuda], [rocr, hip]
## or [] chooses the variables that name them; by default it is the vendor's own.
## With jobs_only: true, users cannot open an item's devices outside jobs.
#gres: []

#reserved:
## The CPUs that no job gets, such as "0-1".
#  cpus: ""
## The memory that all jobs together must leave to the system.
#  memory: 0

#memory:
## The memory limit, as a percentage of --mem.
#  ram_percent: 100
## The swap on top of it, as a percentage of --mem, where --swap is not given.
#  swap_percent: 0
## The lowest memory limit.
#  min_ram: 0
## The highest memory limit, as a percentage of node_memory. A job without --mem
## gets this.
#  max_ram_percent: none
## The most swap, as a percentage of node_memory.
#  max_swap_percent: none
## The node's memory for those two. 0 is the physical memory.
#  node_memory: 0
## With false, swap is unlimited where --swap is not given.
#  constrain_swap: true
## With false, the swap is granted as memory instead, and ram_percent is ignored.
## This and constrain_swap may not both be false.
#  constrain_ram: true

#queue:
## With true, all that is queued has --best-effort: what cannot be enforced is only counted.
#  best_effort: false
## How long a submitted job that did not complete can be requeued. Its stored
## environment is then deleted. At least 1m.
#  requeue_failed_for: 7d
## The same for one that completed.
#  requeue_completed_for: 1h

#output:
## The most output that is kept of one detached step. The oldest goes first. At least 1M.
#  max_bytes: 100M
## Kept output is deleted this long after its step has ended. At least 1m.
#  max_age: 30d

#history:
## Records of finished steps are dropped at this age, which counts only while the
## node is up. At least 1m.
#  max_age: 90d
## The oldest records are dropped beyond this number.
#  max_records: 100000
## They are also dropped once all records with their indexes take more than this. At least 1M.
#  max_bytes: 1G

#hooks:
## What to run when a step becomes stuck: a list of an absolute path and its
## arguments. No shell is involved; the ids are in STEPMGR_* variables.
#  stuck: []
## What to run when a stuck step has finished.
#  recovered: []
## What to run when a job has ended.
#  finished: []
## How long a hook may run before it is killed. At least 100ms.
#  timeout: 30s

#pressure:
## What to do about a step that thrashes at its memory limit: "off", "report",
## "dry-run" or "kill".
#  action: report
## The share of time that a step must wait for memory to be thrashing. 5 to 100.
#  stall_percent: 40
## How long that must last. At least 2s.
#  duration: 20s
## The time after one kill in which there is no other. At least 1s.
#  pause: 30s

#metrics:
## Where to serve Prometheus metrics: HOST:PORT, or "" for nowhere. Without a
## host, as in 9817 or :9817, it is 127.0.0.1 alone.
#  listen: ""
