package jobsonly

import (
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/stepmgr/stepmgr/internal/core/resources/gres"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestDirectoriesFollowLinksAndSkipOtherEntries(t *testing.T) {
	dir, err := filepath.EvalSymlinks(t.TempDir())
	must(t, err)
	must(t, os.Mkdir(dir+"/by-path", 0o755))
	must(t, os.Symlink("../cards/0", dir+"/by-path/first"))
	must(t, os.Symlink("loop", dir+"/by-path/loop"))
	have := deviceDirectories([]gres.Entry{
		{Files: []string{dir + "/by-path/first", dir + "/by-path/loop"}, JobsOnly: true},
		{MultipleFiles: []string{dir + "/caps/1"}, JobsOnly: true},
		{Files: []string{dir + "/open/0"}},
		{Detect: true},
	})
	if want := []string{dir + "/by-path", dir + "/caps", dir + "/cards"}; !slices.Equal(have, want) {
		t.Errorf("want %v, have %v", want, have)
	}
}

func TestWatchReachesADirectoryThatIsMadeLater(t *testing.T) {
	dir, events := t.TempDir(), make(chan struct{}, 8)
	watch, err := newCreationWatch(func() { events <- struct{}{} })
	must(t, err)
	defer watch.close()
	for _, created := range []string{"/a", "/a/b", "/a/b/node"} {
		must(t, watch.add([]string{dir + "/a/b"}))
		must(t, os.Mkdir(dir+created, 0o755))
		select {
		case <-events:
		case <-time.After(10 * time.Second):
			t.Fatal("no event for", created)
		}
	}
}
