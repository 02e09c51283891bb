package socket

import (
	"bufio"
	"io"
	"net"
	"runtime"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/stepmgr/stepmgr/api"
)

// fill repeats a request, and reads only the start of each answer, until one is refused.
func (r *rig) fill(request string) (open []*net.UnixConn) {
	r.t.Helper()
	for len(open) <= smallShare/connectionCost {
		conn, beginning := r.send(request+"\n"), make([]byte, 16)
		_, err := io.ReadFull(conn, beginning)
		must(r.t, err)
		if strings.HasPrefix(string(beginning), `{"done":true,"er`) {
			conn.Close()
			return open
		}
		open = append(open, conn)
	}
	r.t.Fatalf("%d of %s were admitted", len(open), request)
	return nil
}

func closeAll(conns []*net.UnixConn) {
	for _, conn := range conns {
		conn.Close()
	}
}

func needDescriptors(t *testing.T, count uint64) {
	t.Helper()
	var limit unix.Rlimit
	must(t, unix.Getrlimit(unix.RLIMIT_NOFILE, &limit))
	if limit.Cur < count {
		t.Fatalf("the test needs %d descriptors, and may have %d; raise ulimit -Hn", count, limit.Cur)
	}
}

func TestUnreadAnswersFillOnlyTheirUsersShare(t *testing.T) {
	m := &scripted{job: jobOf(50, 30_000)}
	r := newRig(t, m)
	stalled := r.fill(`{"op":"history"}`)
	inKernel := 0
	for _, conn := range stalled {
		raw, err := conn.SyscallConn()
		must(t, err)
		must(t, raw.Control(func(fd uintptr) {
			unread, _ := unix.IoctlGetInt(int(fd), unix.SIOCINQ)
			inKernel += unread
		}))
	}
	if held := r.memory.Held(); held > smallShare || inKernel > len(stalled)*mostQueued || m.visited.Load() > int64(5*len(stalled)) {
		t.Errorf("%d readers hold %d bytes, and %d in the kernel, after %d records", len(stalled), held, inKernel, m.visited.Load())
	}
	large := `{"op":"start","step":{"directory":"` + strings.Repeat("x", smallShare/4) + `"}}`
	for uid, refused := range map[uint32]bool{alice: true, bob: false, root: false} {
		r.uid.Store(uid)
		if response := r.ask(large); response.Busy != refused || (response.Error != nil) != refused {
			t.Errorf("user %d: %+v", uid, response)
		}
	}

	// A reader that comes back has lost nothing, although its user's share is full.
	lines, rest := 0, bufio.NewScanner(stalled[0])
	for rest.Scan() {
		lines++
	}
	if lines != 51 {
		t.Errorf("%d lines were left to read: %v", lines, rest.Err())
	}
	closeAll(stalled)
	r.awaitNothingHeld()
}

func TestAnAnswerCountsUntilItIsRead(t *testing.T) {
	m := &scripted{job: jobOf(1, 20_000)}
	r := newRig(t, m)
	conn := r.send(`{"op":"history"}`)
	must(t, conn.CloseWrite())
	<-r.Activity()
	if held := r.memory.Held(); held < 20_000 || !r.CloseIfIdle() {
		t.Errorf("with the whole answer in the kernel, %d bytes are counted and the server must be idle", held)
	}
	_, err := io.Copy(io.Discard, conn)
	must(t, err)
	r.awaitNothingHeld()
}

func TestTheClientWaitsForRoom(t *testing.T) {
	r := newRig(t, &scripted{})
	// This request is never completed, and takes three quarters of the share.
	partial := r.send(`{"op":"` + strings.Repeat("x", smallShare/4))
	eventually(t, "it was read", func() bool { return r.memory.Held() > smallShare/4*costPerByte })
	done := make(chan error)
	go func() {
		_, err := r.client.Start(t.Context(), api.StepSpec{Directory: make(api.Text, smallShare/8)})
		done <- err
	}()
	<-r.Activity()
	select {
	case err := <-done:
		t.Fatalf("the call returned without room: %v", err)
	default:
	}
	partial.Close()
	must(t, <-done)
}

func TestEveryStepOfAUserCanBeWaitedFor(t *testing.T) {
	const steps = 4096
	needDescriptors(t, 2*steps+100)
	m := &scripted{stepsPerUser: steps}
	r := newRig(t, m)
	for range steps {
		r.send(`{"op":"wait","target":{"id":"7.0","key":"ABCDEFGHIJKLMNOPQRSTUVWXYZ"}}` + "\n")
	}
	eventually(t, "all wait", func() bool { return m.busy.Load() == steps })
	if response := r.ask(start); response.Error != nil {
		t.Error(response.Error)
	}
}

func TestConnectionsAreBounded(t *testing.T) {
	r := newRig(t, &scripted{})
	waiting := r.fill(`{"op":"wait"}`)
	r.uid.Store(root)
	if response := r.ask(start); response.Error != nil {
		t.Errorf("root: %v", response.Error)
	}
	closeAll(waiting)
	r.awaitNothingHeld()
}

// BenchmarkWaitingConnection compares a connection's memory, with that of its
// client, to what it is charged.
func BenchmarkWaitingConnection(b *testing.B) {
	const waiters = 2000
	inUse := func() float64 {
		var stats runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&stats)
		return float64(stats.HeapAlloc + stats.StackInuse)
	}
	m := &scripted{stepsPerUser: waiters}
	r := newRig(b, m)
	for b.Loop() {
		before := inUse()
		var open []*net.UnixConn
		for i := range int64(waiters) {
			open = append(open, r.send(`{"op":"wait","target":{"key":"key"}}`+"\n"))
			eventually(b, "it waits", func() bool { return m.busy.Load() > i })
		}
		b.ReportMetric((inUse()-before)/float64(r.memory.Held()), "used/charged")
		closeAll(open)
		r.awaitNothingHeld()
	}
}
