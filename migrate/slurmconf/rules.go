package slurmconf

import (
	"errors"
	"fmt"
	"path"
	"slices"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/stepmgr/stepmgr/hostlist"
)

// This file has the rules for the entries under gres in stepmgr.yaml. It repeats the
// manager's own rules, which are in an internal package that this one may not import. A
// test keeps the two in agreement.
const (
	maxLabelBytes = 64
	maxEntryFiles = 1024
	maxPoolFiles  = 4096
	maxCount      = 1 << 56
)

// maxPathBytes is the kernel's limit.
const maxPathBytes = 4095

func checkLabel(label string) error {
	const allowed = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789_.+-"
	if label == "" || label == "none" || len(label) > maxLabelBytes || strings.Trim(label, allowed) != "" {
		return fmt.Errorf(`stepmgr takes 1 to %d of A-Za-z0-9_.+- here, other than "none"; rename it`, maxLabelBytes)
	}
	return nil
}

func checkType(label string) error {
	if label != "" && strings.Trim(label, "-0123456789") == "" {
		return errors.New("a request would read this type as a count; put a letter in it")
	}
	return checkLabel(label)
}

var errCountTooHigh = fmt.Errorf("stepmgr counts up to %d; count in a larger unit", uint64(maxCount))

// parseCount reads a whole number, where K to P multiply by powers of 1024.
func parseCount(text string) (uint64, error) {
	digits, shift := text, 0
	if last := len(text) - 1; last > 0 {
		if power := strings.Index("KMGTP", strings.ToUpper(text[last:])); power >= 0 {
			digits, shift = text[:last], 10*(power+1)
		}
	}
	count, err := strconv.ParseUint(digits, 10, 64)
	if errors.Is(err, strconv.ErrRange) || count > maxCount>>shift {
		return 0, errCountTooHigh
	} else if err != nil {
		return 0, errors.New("not a count; write a whole number, such as 4 or 16K")
	}
	return count << shift, nil
}

func expandFiles(list string) ([]string, error) {
	files, err := hostlist.Expand(list, maxEntryFiles)
	if err != nil {
		return nil, err
	} else if len(files) == 0 {
		return nil, errors.New("it names no file; give a path such as /dev/nvidia0")
	}
	for i, file := range files {
		switch files[i] = path.Clean(file); {
		case !path.IsAbs(file):
			return nil, fmt.Errorf("%.80q is not an absolute path; write one such as /dev/nvidia0", file)
		case strings.ContainsAny(file, "*?"):
			return nil, fmt.Errorf("%.80q is a pattern, which Slurm does not expand; write a range such as /dev/nvidia[0-3]", file)
		case len(file) > maxPathBytes || !utf8.ValidString(file) || strings.ContainsFunc(file, isUnprintable):
			return nil, fmt.Errorf("%.80q is too long or has an unprintable character; retype it", file)
		case slices.Contains(files[:i], files[i]):
			return nil, fmt.Errorf("it lists %.80q twice; list each file once", file)
		}
	}
	return files, nil
}

func isUnprintable(r rune) bool { return !unicode.IsPrint(r) }
