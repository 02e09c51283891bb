package hostlist

import (
	"strings"
	"testing"
)

func TestExpand(t *testing.T) {
	for list, want := range map[string]string{
		"":                   "",
		"a,,b":               "a b",
		"/dev/nvidia[0,2-3]": "/dev/nvidia0 /dev/nvidia2 /dev/nvidia3",
		"n[08-10],login":     "n08 n09 n10 login",
		"n[9-10]x":           "n9x n10x",
		"r[1-2]n[1, 3]":      "r1n1 r1n3 r2n1 r2n3",
		"g4-dy-1-[1-1]":      "g4-dy-1-1",
	} {
		if names, err := Expand(list, 4); err != nil || strings.Join(names, " ") != want {
			t.Errorf("%q: want %q, have %q, %v", list, want, names, err)
		}
	}
}

func TestRefusals(t *testing.T) {
	for list, phrase := range map[string]string{
		"n[1-2":  "do not pair up",
		"n1]":    "do not pair up",
		"n[]":    "neither a number nor a range",
		"n[a-b]": "neither a number nor a range",
		"n[3-1]": "write 1-3",
		"n[1-5]": "more than 4 names",
		"n[1-9223372036854775807][1-9223372036854775807]": "more than 4 names",
	} {
		if _, err := Expand(list, 4); err == nil || !strings.Contains(err.Error(), phrase) {
			t.Errorf("%q: want %q, have %v", list, phrase, err)
		}
	}
}

func TestContainsNeedsNoExpansion(t *testing.T) {
	for name, want := range map[string]bool{"n007": true, "n7": false, "n12345678901": true, "n000": false, "n007x": false} {
		if got, err := Contains("login,n[001-99999999999]", name); got != want || err != nil {
			t.Errorf("%s: want %v, have %v, %v", name, want, got, err)
		}
	}
}

func FuzzExpandedNamesAreContained(f *testing.F) {
	f.Add("r[1-2]n[08-11][0,10],x")
	f.Fuzz(func(t *testing.T, list string) {
		names, _ := Expand(list, 64)
		for _, name := range names {
			if found, err := Contains(list, name); !found {
				t.Fatalf("%q expands to %q, but does not contain it (%v)", list, name, err)
			}
		}
	})
}
