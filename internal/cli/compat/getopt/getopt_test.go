package getopt_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stepmgr/stepmgr/internal/cli/compat/getopt"
)

var table = getopt.Of("jobs,j= job-name= mem= mem-per-cpu= noheader,n user,u= nice? kill,K?")

func TestItReadsAsGetoptLongDoes(t *testing.T) {
	for line, want := range map[string]string{
		"--jobs 1 --jobs=2 -j3 -j 4": "[{jobs 1} {jobs 2} {jobs 3} {jobs 4}] []",
		"-nu alice":                  "[{noheader } {user alice}] []",
		"-nualice":                   "[{noheader } {user alice}] []",
		"--mem 1 --mem-p 2 --no":     "[{mem 1} {mem-per-cpu 2} {noheader }] []",
		"42 --user bob 43 -- -n":     "[{user bob}] [42 43 -n]",
		"--nice 5 --nice=6 -K -K1 -": "[{nice } {nice 6} {kill } {kill 1}] [5 -]",
		"--user= -u -n":              "[{user } {user -n}] []",
		"--job 1":                    "--job is ambiguous; write one of --jobs, --job-name",
		"--bogus":                    `unrecognized option "--bogus"; see --help`,
		"--=1":                       `unrecognized option "--"; see --help`,
		"-né":                        `unrecognized option "-é"; see --help`,
		"--noheader=1":               "--noheader takes no value; write it alone",
		"-nu":                        "--user needs a value; write one after it",
	} {
		options, operands, err := table.Parse(strings.Fields(line))
		have := fmt.Sprint(options, operands)
		if err != nil {
			have = err.Error()
		}
		if have != want {
			t.Errorf("%s: want %s, have %s", line, want, have)
		}
	}
}

func TestACommandKeepsItsOwnOptions(t *testing.T) {
	options, operands, err := table.ParseUntilOperand(strings.Fields("-n grep -n --bogus -- x"))
	if have := fmt.Sprint(options, operands, err); have != "[{noheader }] [grep -n --bogus -- x] <nil>" {
		t.Error(have)
	}
}
