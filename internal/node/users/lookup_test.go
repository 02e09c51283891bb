package users

import (
	"errors"
	"os"
	"path/filepath"
	"testing"
)

func TestWhatOnlyLooksLikeZeroIsNotRoot(t *testing.T) {
	for _, text := range []string{"4294967296", "+4294967296", "18446744073709551616", " -0"} {
		if uid, err := ParseUID(t.Context(), text); !errors.Is(err, ErrUnknown) {
			t.Errorf("%q is user %d, %v", text, uid, err)
		}
	}
	if account, err := Lookup(t.Context(), "00"); err != nil || account.Name != "root" {
		t.Errorf("have %+v, %v", account, err)
	}
}

func TestANameOfDigitsCountsIfNoAccountHasThatNumber(t *testing.T) {
	dir := t.TempDir()
	for name, script := range map[string]string{
		"getent": `case $2 in 5000) echo 20261234:x:5000:100::/home/s:/bin/sh ;; *) exit 2 ;; esac`,
		"id":     `case $3 in 20261234) echo 5000 ;; 5000) echo 6000 ;; *) exit 1 ;; esac`,
	} {
		if err := os.WriteFile(filepath.Join(dir, name), []byte("#!/bin/sh\n"+script), 0o700); err != nil {
			t.Fatal(err)
		}
	}
	t.Setenv("PATH", dir)
	for text, want := range map[string]uint32{"20261234": 5000, "5000": 5000, "77": 77} {
		if uid, err := ParseUID(t.Context(), text); uid != want || err != nil {
			t.Errorf("%s: want %d, have %d, %v", text, want, uid, err)
		}
	}
	if account, err := LookupUID(t.Context(), 20261234); !errors.Is(err, ErrUnknown) {
		t.Errorf("a uid was taken for a name: %+v, %v", account, err)
	}
}
