## Settings of stepmgr, each shown at its default; see stepmgr.yaml(5). To change
## one, remove the "#" from its line and from its section's. Then:
##
##     stepmgr daemon --check && systemctl reload stepmgr

## Where new jobs go: "systemd" for slices and scopes, "direct" for plain cgroups
## beneath the caller's own, "auto" for systemd wherever it runs.
#placement: auto

## Besides root, members of this group may create jobs in the system's manager.
#group: stepmgr

#direct:
## On cgroup v2, a cgroup that holds processes cannot pass on controllers. This
## allows moving the processes of the caller's cgroup into a leaf below it.
#  move_processes: false

#defaults:
## Time from SIGTERM to SIGKILL, where --grace is not given.
#  grace: 10s
## Time from SIGKILL until a step that is not empty is called stuck, where
## --stuck-after is not given. At least 1ms.
#  stuck_after: 60s

#timeouts:
## How long a start may take before it is undone. At least 1s.
#  start: 30s
## How long a suspension may take before it is undone. At least 100ms.
#  suspend: 10s

#per_user:
## How many live steps one user may have.
#  steps: 4096

#history:
## Records of finished steps are dropped at this age. At least 1m.
#  max_age: 90d
## The oldest records are dropped beyond this number.
#  max_records: 100000

#hooks:
## What to run when a step becomes stuck: a list of an absolute path and its
## arguments. No shell is involved; the ids are in STEPMGR_* variables.
#  stuck: []
## What to run when a stuck step has finished.
#  recovered: []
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
## Where to serve Prometheus metrics: HOST:PORT, a port alone for 127.0.0.1, or
## "" for nowhere.
#  listen: ""
