//go:build guest

package suite

import (
	"fmt"
	"log"
	"math/rand/v2"
	"os"
	"runtime"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

const workloadFlag = "-workload"

// workload is a command that makes the test binary do one of the things below.
func workload(t *testing.T, name, path string) []string {
	t.Helper()
	self, err := os.Executable()
	must(t, err)
	return []string{self, workloadFlag, name, path}
}

func init() {
	if len(os.Args) != 4 || os.Args[1] != workloadFlag {
		return
	}
	// Since init holds the first thread, the work is done in another.
	runtime.LockOSThread()
	done := make(chan error)
	do := map[string]func(string) error{"write": keepWriting, "thrash": thrash, "known": useKnownAmounts, "open": keepOpening, "many-files": makeManyFiles, "born-elsewhere": bornElsewhere}[os.Args[2]]
	go func() { done <- do(os.Args[3]) }()
	if err := <-done; err != nil {
		log.Fatal(err)
	}
	os.Exit(0)
}

func keepWriting(path string) error {
	file, err := os.Create(path)
	fmt.Println("open")
	for err == nil {
		_, err = file.Write([]byte("."))
		time.Sleep(50 * time.Millisecond)
	}
	return err
}

// thrash touches a file's pages at random for ever.
func thrash(path string) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	info, err := file.Stat()
	if err != nil {
		return err
	}
	pages, err := unix.Mmap(int(file.Fd()), 0, int(info.Size()), unix.PROT_READ, unix.MAP_SHARED)
	for err == nil && pages[rand.IntN(len(pages))] == 0 {
	}
	return err
}

// The amounts that useKnownAmounts uses.
const (
	knownMemory  = 64 << 20
	knownWritten = 8 << 20
	knownCPU     = 2 * time.Second
)

func useKnownAmounts(path string) error {
	memory, err := unix.Mmap(-1, 0, knownMemory, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS|unix.MAP_POPULATE)
	if err != nil {
		return err
	}
	file, err := os.OpenFile(path, os.O_CREATE|os.O_WRONLY|unix.O_DIRECT, 0o600)
	if err == nil {
		_, err = file.Write(memory[:knownWritten])
	}
	// The second of wall time gives the sampler its chance.
	held := time.After(time.Second)
	for used := (unix.Timespec{}); err == nil && used.Nano() < knownCPU.Nanoseconds(); {
		err = unix.ClockGettime(unix.CLOCK_PROCESS_CPUTIME_ID, &used)
	}
	<-held
	return err
}
