package output

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

const mib = 1 << 20

var (
	me    = uint32(os.Geteuid())
	usual = Bounds{StepBytes: mib, UserBytes: 100 * mib, MaxAge: time.Hour}
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for deadline, tick := time.After(20*time.Second), time.Tick(5*time.Millisecond); !holds(); {
		select {
		case <-tick:
		case <-deadline:
			t.Fatal("it never came true that", what)
		}
	}
}

func startKeeper(t *testing.T, dir string, bounds Bounds, live ...File) *Keeper {
	k := NewKeeper(dir)
	t.Cleanup(k.Close)
	k.SetBounds(bounds)
	k.Begin(live)
	return k
}

// numbered returns lines that all differ, of about that size together.
func numbered(size int) (text []byte) {
	for line := 0; len(text) < size; line++ {
		text = fmt.Appendf(text, "line %010d\n", line)
	}
	return text
}

func appendTo(t *testing.T, path string, data []byte) {
	t.Helper()
	must(t, os.MkdirAll(filepath.Dir(path), 0o711))
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	must(t, err)
	defer file.Close()
	_, err = file.Write(data)
	must(t, err)
}

// create makes a live file with that much in it.
func create(t *testing.T, k *Keeper, key string, size int) File {
	t.Helper()
	file := File{UID: me, Key: key, Serial: 1}
	must(t, k.Create(file))
	appendTo(t, file.Path(k.dir), numbered(size))
	return file
}

func awaitAtMost(t *testing.T, path string, bound int64) {
	t.Helper()
	eventually(t, fmt.Sprintf("%s takes at most %d bytes", path, bound), func() bool {
		var stat unix.Stat_t
		return unix.Stat(path, &stat) == nil && allocated(&stat) <= bound
	})
}

func awaitFiles(t *testing.T, dir string, want ...string) {
	t.Helper()
	eventually(t, fmt.Sprint("the files are ", want), func() bool {
		entries, _ := os.ReadDir(userDir(dir, me))
		return slices.EqualFunc(entries, want, func(entry os.DirEntry, name string) bool { return entry.Name() == name })
	})
}

func TestAFileIsPrivateAndItsDirectoriesCannotBeListed(t *testing.T) {
	k := startKeeper(t, filepath.Join(t.TempDir(), "state/output"), usual)
	file := create(t, k, "a", 0)
	must(t, k.Create(file))
	for path, want := range map[string]os.FileMode{k.dir: 0o711, userDir(k.dir, me): 0o711, file.Path(k.dir): 0o600} {
		info, err := os.Stat(path)
		if must(t, err); info.Mode().Perm() != want {
			t.Errorf("%s has mode %v", path, info.Mode())
		}
	}
}

func TestNoFileIsMadeThatItsOwnerCouldNotReach(t *testing.T) {
	private := t.TempDir()
	must(t, os.Chmod(private, 0o700))
	k := startKeeper(t, filepath.Join(private, "output"), usual)
	if err := k.Create(File{UID: me + 1, Key: "a"}); err == nil || !strings.Contains(err.Error(), "chmod o+x "+private) {
		t.Errorf("Create gave %v", err)
	}
}

func TestALiveFileKeepsItsTail(t *testing.T) {
	k := startKeeper(t, t.TempDir(), usual)
	path, text := create(t, k, "a", 0).Path(k.dir), numbered(3*mib)
	for range 2 {
		appendTo(t, path, text)
		awaitAtMost(t, path, mib+mib/16)
	}
	kept, dropped := readAll(t, path)
	if len(kept) < mib || !bytes.HasSuffix(text, []byte(kept)) || int(dropped)+len(kept) != 2*len(text) {
		t.Errorf("%d bytes are kept and %d dropped, of %d", len(kept), dropped, 2*len(text))
	}
}

func TestANewKeeperBoundsLiveFilesAndDeletesOnlyOldFinishedOnes(t *testing.T) {
	dir := t.TempDir()
	for key, age := range map[string]time.Duration{"live": 3 * time.Hour, "old": 2 * time.Hour, "young": time.Minute} {
		path := File{UID: me, Key: key}.Path(dir)
		appendTo(t, path, numbered(2*mib))
		must(t, os.Chtimes(path, time.Time{}, time.Now().Add(-age)))
	}
	live := File{UID: me, Key: "live"}
	k := startKeeper(t, dir, usual, live)
	awaitAtMost(t, live.Path(dir), mib+mib/16)
	awaitFiles(t, dir, "live", "young")

	k.SetBounds(Bounds{StepBytes: mib, UserBytes: 100 * mib, MaxAge: 50 * time.Millisecond})
	awaitFiles(t, dir, "live")
	k.End(live)
	awaitFiles(t, dir)
}

func TestAUsersOldestFinishedFilesGoFirst(t *testing.T) {
	k := startKeeper(t, t.TempDir(), Bounds{StepBytes: 2 * mib, UserBytes: 3*mib + mib/2, MaxAge: time.Hour})
	for _, key := range []string{"c", "a", "b"} {
		k.End(create(t, k, key, mib))
	}
	create(t, k, "live", mib)
	awaitFiles(t, k.dir, "a", "b", "live")
}

func TestLiveFilesShareTheirUsersBound(t *testing.T) {
	k := startKeeper(t, t.TempDir(), Bounds{StepBytes: 4 * mib, UserBytes: 4 * mib, MaxAge: time.Hour})
	small := create(t, k, "small", mib/2)
	for _, file := range []File{create(t, k, "a", 3*mib), create(t, k, "b", 3*mib)} {
		awaitAtMost(t, file.Path(k.dir), 2*mib)
	}
	if _, dropped := readAll(t, small.Path(k.dir)); dropped != 0 {
		t.Errorf("the small file has lost %d bytes", dropped)
	}
}

func TestAFailedStartLeavesNoFileButSparesTheNextStarts(t *testing.T) {
	k := startKeeper(t, t.TempDir(), usual)
	first, other := create(t, k, "again", 0), create(t, k, "other", 0)
	must(t, k.Create(File{UID: me, Key: first.Key, Serial: first.Serial + 1}))
	first.NeverRan, other.NeverRan = true, true
	k.End(first)
	k.End(other)
	awaitFiles(t, k.dir, "again")
}

func TestSpaceReservedBeyondTheEndIsFreed(t *testing.T) {
	k := startKeeper(t, t.TempDir(), usual)
	path := create(t, k, "a", 16).Path(k.dir)
	file, err := os.OpenFile(path, os.O_WRONLY, 0)
	must(t, err)
	defer file.Close()
	must(t, unix.Fallocate(int(file.Fd()), unix.FALLOC_FL_KEEP_SIZE, 0, 16*mib))
	awaitAtMost(t, path, mib)
	if kept, _ := readAll(t, path); kept != string(numbered(16)) {
		t.Errorf("the file has %q", kept)
	}
}

func TestWithoutHolesTheTailIsWrittenAgain(t *testing.T) {
	path := filepath.Join(t.TempDir(), "a")
	appendTo(t, path, []byte("one\ntwo\n"))
	file, err := os.OpenFile(path, os.O_RDWR|os.O_APPEND, 0)
	must(t, err)
	defer file.Close()
	must(t, rewriteTail(file, 8, 4))
	if kept, _ := readAll(t, path); kept != droppedNotice+"two\n" {
		t.Errorf("the file has %q", kept)
	}
}

func TestBoundsShrinkWithTheRoom(t *testing.T) {
	bounds := Bounds{StepBytes: 100 * mib, UserBytes: 2000 * mib}
	for _, c := range []struct{ room, keptSoFar, step, user int64 }{
		{unlimited, 0, 100 * mib, 2000 * mib},
		{500 * mib, 0, 50 * mib, 250 * mib},
		{500 * mib, 490 * mib, 50 * mib, 490 * mib},
		{5000 * mib, 3000 * mib, 100 * mib, 2000 * mib},
		{0, 0, mib, mib},
	} {
		if step, user := bounds.within(c.room, c.keptSoFar); step != c.step || user != c.user {
			t.Errorf("%+v gives %d and %d", c, step, user)
		}
	}
}

func TestSizesAreReadAgainOnlyAfterAWrite(t *testing.T) {
	k := NewKeeper(t.TempDir())
	t.Cleanup(k.Close)
	k.SetBounds(usual)
	u := newUser(k, userDir(k.dir, me))
	appendTo(t, u.path("a"), nil)
	u.add(File{Key: "a"})
	if u.applyBounds(); u.staleAt.IsZero() {
		t.Fatal("inotify has no room; raise fs.inotify.max_user_instances and max_user_watches")
	}
	const marker = 12345
	u.sizes["a"] = marker
	u.add(File{Key: "b"})
	if u.applyBounds(); u.sizes["a"] != marker {
		t.Error("a new step has cost a look at another's file")
	}
	appendTo(t, u.path("a"), numbered(mib/2))
	eventually(t, "the write is seen", func() bool { u.applyBounds(); return u.sizes["a"] >= mib/2 })
	u.end(File{Key: "a"})
	if u.applyBounds(); len(u.sizes) != 1 {
		t.Errorf("the sizes are %v after one of two files has ended", u.sizes)
	}
}
