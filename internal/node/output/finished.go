package output

import (
	"cmp"
	"os"
	"slices"
	"time"

	"golang.org/x/sys/unix"
)

type finishedFile struct {
	key               string
	bytes, endedNanos int64
}

func (f finishedFile) charge() int64 { return max(f.bytes, minChargeBytes) }

// finishedFiles lists a user's finished files, the oldest first.
type finishedFiles struct {
	files []finishedFile
	bytes int64
	// complete says that the files of earlier managers are among them.
	complete bool
}

func (f *finishedFiles) add(file finishedFile) {
	f.files, f.bytes = append(f.files, file), f.bytes+file.charge()
}

// addFound adds the files that a scan has found, except those that are already listed or in
// use.
func (f *finishedFiles) addFound(found []finishedFile, inUse []string) {
	known := map[string]bool{}
	for _, key := range inUse {
		known[key] = true
	}
	for _, file := range f.files {
		known[file.key] = true
	}
	found = slices.DeleteFunc(found, func(file finishedFile) bool { return known[file.key] })
	for _, file := range found {
		f.bytes += file.charge()
	}
	f.files, f.complete = append(found, f.files...), true
}

func (f *finishedFiles) oldest() (file finishedFile, known bool) {
	if !f.complete || len(f.files) == 0 {
		return finishedFile{}, false
	}
	return f.files[0], true
}

func (f *finishedFiles) dropOldest() { f.files, f.bytes = f.files[1:], f.bytes-f.files[0].charge() }

// scan lists the files of a directory, the oldest first.
func scan(path string) (files []finishedFile, err error) {
	dir, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer dir.Close()
	names, err := dir.Readdirnames(0)
	for _, name := range names {
		var stat unix.Stat_t
		if unix.Fstatat(int(dir.Fd()), name, &stat, unix.AT_SYMLINK_NOFOLLOW) == nil && stat.Mode&unix.S_IFMT == unix.S_IFREG {
			// A file that is dated in the future would hold up the expiry of all that follow it.
			files = append(files, finishedFile{name, allocated(&stat), min(stat.Mtim.Nano(), time.Now().UnixNano())})
		}
	}
	slices.SortFunc(files, func(a, b finishedFile) int { return cmp.Compare(a.endedNanos, b.endedNanos) })
	return files, err
}
