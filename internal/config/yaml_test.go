package config

import (
	"strings"
	"testing"
)

func TestValuesAreReadAsWritten(t *testing.T) {
	c, err := Parse([]byte("group: 007\n---\nper_user: {steps: 010}\n"))
	if err != nil || c.Group != "007" || c.StepsPerUser != 10 {
		t.Fatalf("have group %q and %d steps (%v)", c.Group, c.StepsPerUser, err)
	}
}

func TestNothingInAFileIsIgnored(t *testing.T) {
	for text, phrase := range map[string]string{
		"group: a\n---\nbogus: 1": `unknown key "bogus"`,
		"bogus: {}":               `unknown key "bogus"`,
		"placement: {}":           "placement has no value",
		"group: a\nGroup: b":      "line 2: group is already defined",
		"defaults.grace: 1s\ndefaults: {grace: 2s}": "line 2: defaults.grace is already defined",
	} {
		if _, err := Parse([]byte(text)); err == nil || !strings.Contains(err.Error(), phrase) {
			t.Errorf("%q: want an error with %q, have %v", text, phrase, err)
		}
	}
}
