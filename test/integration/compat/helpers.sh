# shellcheck shell=bash
# What the scripts of this directory are written with. It works on Slurm and on stepmgr alike.

# try shows a command's output, its exit status, and whether it wrote to standard error.
try() {
	local status=0
	echo "\$ $*"
	"$@" 2>"$HOME/stderr.$$" || status=$?
	echo "status $status$([ ! -s "$HOME/stderr.$$" ] || echo ', with a message')"
}

# submit VARIABLE OPTION... keeps the new job's id.
submit() { printf -v "$1" %s "$(sbatch --parsable "${@:2}")"; }

await() { until "$@"; do sleep 0.3; done; }

has_state() { [ "$(squeue -h -j "$1" -o %T | sort -u)" = "$2" ]; }

# Slurm's database hears of a job's end a little after its queue does.
has_ended() {
	local states
	[ -z "$(squeue -h -j "$1" 2>/dev/null)" ] && states=$(sacct -n -P -o state -j "$1") &&
		[ -n "$states" ] && ! grep -qE 'PENDING|RUNNING|REQUEUED|SUSPENDED' <<<"$states"
}

finish() { for id; do await has_ended "$id"; done; }

# outcome waits for a job, and shows how it and its steps have ended.
outcome() {
	finish "$1"
	sacct -n -P -o jobid,state,exitcode -j "$1" | sed 's/ by [0-9]*//'
}

# files shows files with their names.
files() { tail -v -n +1 -- "$@"; }

# script FILE LINE... writes a job script.
script() { printf '%s\n' '#!/bin/bash' "${@:2}" >"$1"; }

# variables prints a command that shows the named variables of Slurm's.
variables() { echo "printenv | grep -E '^SLURM_($(tr ' ' '|' <<<"$*"))=' | sort"; }

export overrun='dd if=/dev/zero of=/dev/null bs=200M count=1 status=none'

# expect PATTERN TEXT fails the script unless all of the text matches an extended regular expression.
expect() {
	[[ $2 =~ ^$1$ ]] && return
	printf 'line %s: want %s, have:\n%s\n' "${BASH_LINENO[0]}" "$1" "$2"
	exit 1
}
