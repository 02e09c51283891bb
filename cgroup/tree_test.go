package cgroup

import (
	"os"
	"strings"
	"testing"
)

// Only the walk is tested here, which is the same on any filesystem.
func TestRemoveReachesBeyondTheLongestPath(t *testing.T) {
	top := Dir(t.TempDir()).Child("top")
	if err := top.Make(); err != nil {
		t.Fatal(err)
	}
	root, err := os.OpenRoot(string(top))
	if err != nil {
		t.Fatal(err)
	}
	defer root.Close()
	const depth = 60
	if err := root.MkdirAll(strings.Repeat(strings.Repeat("x", 250)+"/", depth), 0o755); err != nil {
		t.Fatal(err)
	}
	for placeOfTop, walk := range map[int]func(func(Dir) error) error{0: top.WalkDown, depth: top.Walk} {
		var visited []Dir
		err = walk(func(dir Dir) error {
			visited = append(visited, dir)
			_, err := os.Stat(dir.File("."))
			return err
		})
		if err != nil || len(visited) != depth+1 || visited[placeOfTop] != top {
			t.Errorf("the walk with the top at %d visited %d of %d: %v", placeOfTop, len(visited), depth+1, err)
		}
	}
	if err := top.Remove(); err != nil || top.Has(".") {
		t.Errorf("the tree is still there: %v", err)
	}
}
