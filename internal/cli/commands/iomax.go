package commands

import (
	"errors"
	"fmt"
	"regexp"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/stepmgr/stepmgr/cgroup"
	"github.com/stepmgr/stepmgr/internal/base/format/quantity"
)

// parseIOMax turns DISK:RATE=N,... into a line of io.max. The path is resolved here, with
// the caller's rights, because the manager never accesses a caller's path.
func parseIOMax(text string) (string, error) {
	if liftsIOMax(text) {
		return "", nil
	}
	parts := regexp.MustCompile(`^(.+?)[:, ] *((?:[a-z]+=[^=:,/ ]+[:, ]*)+)$`).FindStringSubmatch(text)
	if parts == nil {
		return "", errors.New("write DISK:RATE=N, such as /dev/sda:rbps=50M,wiops=200; the rates are rbps, wbps, riops and wiops")
	}
	disk, err := cgroup.ParseDisk(parts[1])
	if err != nil {
		if disk, err = diskOf(parts[1]); err != nil {
			return "", err
		}
	}
	line := disk.String()
	for field := range strings.FieldsFuncSeq(parts[2], func(r rune) bool { return strings.ContainsRune(":, ", r) }) {
		if key, value, _ := strings.Cut(field, "="); strings.HasSuffix(key, "bps") && value != "max" {
			bytes, err := quantity.ParseBytes(value)
			if err != nil {
				return "", err
			}
			field = fmt.Sprintf("%s=%d", key, bytes)
		}
		line += " " + field
	}
	_, err = cgroup.ParseIOLimits(line)
	return line, err
}

func liftsIOMax(text string) bool { return text == "0" || text == "none" || quantity.IsUnlimited(text) }

// ioMaxWarner returns a function that checks each --io-max of one command line. The values
// add up, so a warning about one value is kept when the next is parsed.
func ioMaxWarner() func(text string) string {
	var lifts, limits bool
	var warning string
	return func(text string) string {
		lifts, limits = lifts || liftsIOMax(text), limits || !liftsIOMax(text)
		// Fewer than 1000 bytes a second would let hardly one sector through.
		if rate := regexp.MustCompile(`[rw]bps=([1-9]\d{0,2})(?:$|[:, ])`).FindStringSubmatch(text); rate != nil {
			warning = fmt.Sprintf("%s has no unit, so it is read as bytes a second; for MiB, write %[1]sM", rate[1])
		} else if lifts && limits {
			warning = "the values of a repeated --io-max add up, so the one that lifts the limit is ignored"
		}
		return warning
	}
}

// diskOf finds the whole disk of a block device, or of the filesystem that holds a file. The
// kernel cannot limit a partition.
func diskOf(path string) (cgroup.Disk, error) {
	var stat unix.Stat_t
	if err := unix.Stat(path, &stat); err != nil {
		return cgroup.Disk{}, fmt.Errorf("%s: %w; name a disk that lsblk lists, or a directory on one", path, err)
	}
	number := stat.Dev
	if stat.Mode&unix.S_IFMT == unix.S_IFBLK {
		number = stat.Rdev
	}
	disk, err := cgroup.Disk{Major: unix.Major(number), Minor: unix.Minor(number)}.Whole()
	if err != nil {
		return cgroup.Disk{}, fmt.Errorf("%s is neither a disk nor on a single one; name a disk that lsblk lists", path)
	}
	return disk, nil
}
