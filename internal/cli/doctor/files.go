package doctor

import (
	"context"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/stepmgr/stepmgr/internal/base/format/quantity"
	"github.com/stepmgr/stepmgr/internal/base/paths"
	"github.com/stepmgr/stepmgr/internal/config"
)

func checkConfig(context.Context, subject) outcome { return judgeConfig(paths.Own()) }

func judgeConfig(p paths.Paths) (o outcome) {
	settings, err := config.Load(p.Config, false)
	bad, hasSource := errors.AsType[*config.SourceError](err)
	switch {
	case hasSource:
		o.add(BadConfig, err.Error(), changeSetting(bad.Source))
	case err != nil:
		o.add(BadConfig, err.Error(), changeSetting(p.Config))
	case settings.Placement == config.PlacementSystemd && !p.HasSystemd():
		source := settings.Origins["placement"]
		o.add(BadConfig, source+` says "placement: systemd", but no systemd is running; set it to auto`, changeSetting(source))
	case len(settings.Sources) == 0:
		o.summary = "no file; the defaults apply"
	case len(settings.Sources) == 1:
		o.summary = settings.Sources[0] + " is valid"
	default:
		o.summary = strings.Join(settings.Sources, ", ") + " are valid"
	}
	return o
}

// changeSetting returns the command with which to correct a configuration file or variable.
func changeSetting(source string) string {
	if strings.HasPrefix(source, config.EnvironmentPrefix) {
		return "unset " + shell(source)
	}
	return "${EDITOR:-vi} " + shell(source)
}

// minFree is the free space that the history needs for one more batch of records.
const minFree = 1 << 20

func checkHistory(context.Context, subject) outcome { return judgeHistory(paths.Own().State) }

// judgeHistory checks the state directory. It never opens the history with bbolt, because
// bbolt's lock would keep a manager out.
func judgeHistory(dir string) (o outcome) {
	database, numbers := filepath.Join(dir, "history.db"), filepath.Join(dir, "job-number")
	// The directory may not exist yet, because a manager creates it on first use. Check
	// its nearest existing ancestor in that case.
	existing := dir
	for unix.Access(existing, unix.F_OK) != nil && existing != filepath.Dir(existing) {
		existing = filepath.Dir(existing)
	}
	var space unix.Statfs_t
	for _, path := range []string{existing + "/.", database} {
		if err := unix.Access(path, unix.W_OK); err != nil && !errors.Is(err, unix.ENOENT) {
			path = filepath.Clean(path)
			o.add(HistoryUnwritable, fmt.Sprintf("cannot write %s: %v; finished steps wait in the runtime directory, and are lost at a reboot", path, err), makeWritable(path, err))
			return o
		}
	}
	if err := unix.Statfs(existing, &space); err != nil {
		return failure(fmt.Errorf("%s: %w", existing, err))
	}
	blocks := space.Bavail
	if os.Geteuid() == 0 {
		blocks = space.Bfree
	}
	free := blocks * uint64(space.Bsize)
	// A filesystem without a fixed size reports no blocks or no inodes at all.
	if space.Blocks > 0 && free < minFree || space.Files > 0 && space.Ffree == 0 {
		o.add(HistoryFull, fmt.Sprintf("the filesystem of %s is full; finished steps wait in the runtime directory, and are lost at a reboot", dir),
			fmt.Sprintf("df -h %[1]s; df -i %[1]s  # then free some space", shell(existing)))
	}
	if !looksLikeDatabase(database) {
		o.add(HistoryDamaged, database+" is damaged; the next manager sets it aside and keeps the records that it can read", restartManager(paths.Own(), managerRuns(paths.Own())))
	}
	if !validNumbers(numbers) {
		o.add(JobNumberDamaged, numbers+" is damaged, so a job without --id is refused",
			`echo '{"version":1,"next":N}' >`+shell(numbers)+"  # N is above every job number so far")
	}
	reportDamagedFiles(&o, dir)
	if len(o.findings) == 0 {
		o.summary = fmt.Sprintf("%s is writable, with %s free", dir, quantity.FormatSize(free))
	}
	return o
}

func makeWritable(path string, err error) string {
	switch {
	case errors.Is(err, unix.EROFS):
		return fmt.Sprintf(`mount -o remount,rw "$(findmnt -no TARGET -T %s)"`, shell(path))
	case errors.Is(err, unix.ENOTDIR):
		return shell("mv", path, path+".old")
	case errors.Is(err, unix.EPERM):
		return shell("chattr", "-i", path)
	}
	return fmt.Sprintf("sudo chown %d %[2]s && chmod u+rwX %[2]s", os.Geteuid(), shell(path))
}

// looksLikeDatabase looks for bbolt's magic number in either of the file's two meta pages.
func looksLikeDatabase(path string) bool {
	const magic, magicOffset = 0xED0CDAED, 16
	file, err := os.Open(path)
	if err != nil {
		return true
	}
	defer file.Close()
	page := os.Getpagesize()
	head := make([]byte, 4*page)
	if _, err := io.ReadFull(file, head); err != nil {
		return errors.Is(err, io.EOF) // An empty file is a new database.
	}
	return binary.NativeEndian.Uint32(head[magicOffset:]) == magic || binary.NativeEndian.Uint32(head[page+magicOffset:]) == magic
}

func validNumbers(path string) bool {
	data, err := os.ReadFile(path)
	var saved struct{ Next uint64 }
	return errors.Is(err, fs.ErrNotExist) || json.Unmarshal(data, &saved) == nil && saved.Next > 0
}

// reportDamagedFiles adds a finding for each file in dir that a manager has set aside as damaged.
func reportDamagedFiles(o *outcome, dir string) {
	entries, _ := os.ReadDir(dir)
	for _, entry := range entries {
		if strings.Contains(entry.Name(), ".damaged") {
			path := filepath.Join(dir, entry.Name())
			o.add(DamagedFileKept, path+" was found damaged and set aside; nothing uses it", shell("rm", path))
		}
	}
}
