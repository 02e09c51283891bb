package evidence

import (
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"

	"github.com/stepmgr/stepmgr/api"
)

func TestGatherFindsARelativeName(t *testing.T) {
	directory, err := filepath.EvalSymlinks(t.TempDir())
	if err != nil {
		t.Fatal(err)
	}
	fifo := filepath.Join(directory, "a fifo")
	cat := exec.Command("cat", "a fifo")
	cat.Dir = directory
	if err := unix.Mkfifo(fifo, 0o600); err != nil {
		t.Fatal(err)
	} else if err := cat.Start(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _, _ = cat.Process.Kill(), cat.Wait() })
	ctx, cancel := context.WithTimeout(t.Context(), 20*time.Second)
	defer cancel()
	for retry := time.Tick(5 * time.Millisecond); ; <-retry {
		tasks := Gather(ctx, []int{cat.Process.Pid})
		if task := tasks[0]; task.Path != nil && *task.Path == fifo && task.Mount != nil && strings.HasPrefix(*task.Syscall, "open") {
			return
		} else if ctx.Err() != nil {
			t.Fatalf("have %+v", task)
		}
	}
}

func TestGatherListsThreadsAndSkipsTheGone(t *testing.T) {
	tasks := Gather(t.Context(), []int{1 << 30, os.Getpid()})
	if len(tasks) < 2 || slices.ContainsFunc(tasks, func(task api.StuckTask) bool { return task.PID != os.Getpid() }) {
		t.Errorf("have %+v", tasks)
	}
}

func TestParseStackDropsAddresses(t *testing.T) {
	frames := parseStack("[<ffffffff8100>] rpc_wait+0x1e/0xa0 [sunrpc]\n[<0>] 0xffffffffc0a1\n[<0>] __x64_sys_bpf+0x1/0x2\n")
	task := api.StuckTask{Stack: frames, Syscall: new(unnamedCall + "321")}
	if fillFromStack(&task); !slices.Equal(frames, []string{"rpc_wait", "__x64_sys_bpf"}) || *task.Syscall != "bpf" || *task.Wchan != "rpc_wait" {
		t.Errorf("have %q, %s, %s", frames, *task.Syscall, *task.Wchan)
	}
}

func TestMountOf(t *testing.T) {
	mounts := []*mountinfo.Info{{ID: 1, Mountpoint: "/"}, {ID: 2, Mountpoint: "/data"}, {ID: 3, Mountpoint: "/data"}}
	for f, want := range map[file]int{{"/data/x", 0}: 3, {"/data", 0}: 3, {"/database", 0}: 1, {"/data/x", 2}: 2, {"/data/x", 9}: 0, {"pipe:[7]", 0}: 0} {
		if have := mountOf(f, mounts); (have == nil) != (want == 0) || (have != nil && have.ID != want) {
			t.Errorf("%v: want %d, have %+v", f, want, have)
		}
	}
}

func TestParseKill(t *testing.T) {
	const message = `oom-kill:constraint=CONSTRAINT_MEMCG,oom_memcg=/a,task_memcg=/a\x5cx2db/payload,task=x",pid=1,pid=77,uid=0` + "\n"
	want := kill{5 * time.Second, `/a\x2db/payload`, api.Process{PID: 77, Comm: `x",pid=1`}}
	if have, isKill := parseKill("6,9,5000000,-;" + message); !isKill || have != want {
		t.Errorf("have %+v", have)
	}
	for _, record := range []string{"", "14,9,5,-;" + message, "6,9,5,-;oom-kill:constraint=x\n", "6;" + message} {
		if _, isKill := parseKill(record); isKill {
			t.Errorf("%q passes for a kill", record)
		}
	}
}
