package store

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	bolt "go.etcd.io/bbolt"

	"github.com/stepmgr/stepmgr/api"
)

func (n *node) keptFiles() []string {
	kept, err := filepath.Glob(n.historyPath() + ".damaged-*")
	must(n.t, err)
	return kept
}

// edit returns a change to the history, for when no manager runs.
func (n *node) edit(do func(*bolt.Tx) error) func() error {
	return func() error {
		db, err := bolt.Open(n.historyPath(), 0o600, nil)
		if err != nil {
			return err
		}
		return errors.Join(db.Update(do), db.Close())
	}
}

// fill archives jobs, and returns their keys with the latest first.
func (n *node) fill(count int) (keys []string) {
	for i := range count {
		step := ended(fmt.Sprintf("key%04d", i), 0)
		step.Record.Job = fmt.Sprint(i)
		n.Archive(step)
		keys = append(keys, step.Record.Key)
	}
	slices.Reverse(keys)
	return keys
}

// A dbFile is the bytes of a history, and where some of its pages are.
type dbFile struct {
	data           []byte
	freeList, root int
}

func (f *dbFile) page(id int) []byte { return f.data[id*os.Getpagesize():][:os.Getpagesize()] }

func (n *node) readFile() (f dbFile) {
	must(n.t, n.edit(func(tx *bolt.Tx) error {
		f.root = int(tx.Bucket([]byte("records")).Root())
		return nil
	})())
	var err error
	f.data, err = os.ReadFile(n.historyPath())
	must(n.t, err)
	const freeListOffset, transactionOffset = 48, 64
	meta := f.page(0)
	if binary.NativeEndian.Uint64(f.page(1)[transactionOffset:]) > binary.NativeEndian.Uint64(meta[transactionOffset:]) {
		meta = f.page(1)
	}
	f.freeList = int(binary.NativeEndian.Uint64(meta[freeListOffset:]))
	return f
}

func TestADamagedFileKeepsItsReadableRecords(t *testing.T) {
	const countOffset, headerSize = 10, 16
	freeListOf := func(length uint64) func(*dbFile) {
		return func(f *dbFile) {
			binary.NativeEndian.PutUint16(f.page(f.freeList)[countOffset:], 0xffff)
			binary.NativeEndian.PutUint64(f.page(f.freeList)[headerSize:], length)
		}
	}
	for name, c := range map[string]struct {
		damage func(*dbFile)
		// keepsCopies says that the way to the live steps' copies is whole.
		keepsCopies bool
	}{
		"a free list that no memory holds": {freeListOf(1 << 33), true},
		"a free list beyond the file":      {freeListOf(1 << 24), true},
		"no header":                        {func(f *dbFile) { clear(f.data[:2*os.Getpagesize()]) }, false},
		"a page of zeros":                  {func(f *dbFile) { clear(f.page(f.root)) }, true},
		"half a file":                      {func(f *dbFile) { f.data = f.data[:f.root*os.Getpagesize()/2] }, false},
		"a page that leads to itself": {func(f *dbFile) {
			page := f.page(f.root)
			for i := range int(binary.NativeEndian.Uint16(page[countOffset:])) {
				binary.NativeEndian.PutUint64(page[headerSize+16*i+8:], uint64(f.root))
			}
		}, true},
	} {
		t.Run(name, func(t *testing.T) {
			n := newNode(t)
			keys := n.fill(60)
			must(t, errors.Join(n.Save(running("live")), n.stop()))
			file := n.readFile()
			var whole [][]byte
			must(t, n.edit(func(tx *bolt.Tx) error {
				return tx.Bucket([]byte("records")).ForEach(func(_, record []byte) error {
					whole = slices.Insert(whole, 0, bytes.Clone(record))
					return nil
				})
			})())
			c.damage(&file)
			want := []string{"new"}
			for i, key := range keys {
				if bytes.Contains(file.data, whole[i]) {
					want = append(want, key)
				}
			}
			must(t, os.WriteFile(n.historyPath(), file.data, 0o600))
			n.reboot()
			n.start()

			if live := n.live(); c.keepsCopies {
				same(t, live, "live@1")
			}
			n.Archive(ended("new", 0))
			n.restart()
			same(t, n.past(api.Filter{}), want...)
			if past, err := n.ByKey(t.Context(), want[1]); past == nil {
				t.Errorf("a saved record gave %v", err)
			}
			if c.keepsCopies {
				same(t, n.live(), "live@1")
			}
			if kept := n.keptFiles(); len(kept) != 1 {
				t.Errorf("kept: %v", kept)
			}
		})
	}
}

func TestRandomDamageNeverStopsTheHistory(t *testing.T) {
	n := newNode(t)
	n.fill(60)
	must(t, n.stop())
	whole, err := os.ReadFile(n.historyPath())
	must(t, err)
	used := len(bytes.TrimRight(whole, "\x00")) / os.Getpagesize()
	for seed := range uint64(8) {
		random, data := rand.New(rand.NewPCG(seed, 0)), bytes.Clone(whole)
		for range 30 {
			// A page's header and its table of elements come first.
			data[random.IntN(used)*os.Getpagesize()+random.IntN(64)] = byte(random.Uint32())
		}
		must(t, os.WriteFile(n.historyPath(), data, 0o600))
		n.start()
		key := fmt.Sprint("new", seed)
		n.Archive(ended(key, 0))
		n.settle()
		if keys := n.past(api.Filter{}); len(keys) < 30 || keys[0] != key {
			t.Errorf("seed %d left %v", seed, keys)
		}
		must(t, n.stop())
	}
	if kept := n.keptFiles(); len(kept) == 0 || len(kept) > 3 {
		t.Errorf("kept: %v", kept)
	}
}

func TestOneBadRecordCostsThatRecord(t *testing.T) {
	for _, bad := range []string{`{"job_key":"key0001","rec`, "{}", "\xff"} {
		n := newNode(t)
		n.fill(3)
		n.restart(n.edit(func(tx *bolt.Tx) error {
			return tx.Bucket([]byte("records")).Put(binary.BigEndian.AppendUint64(nil, 2), []byte(bad))
		}), func() error {
			n.reboot()
			return nil
		})
		same(t, n.past(api.Filter{}), "key0002", "key0000")
		same(t, n.past(api.Filter{Last: 2}), "key0002", "key0000")
		same(t, n.stepsOf("key0001"))
		_, errKey := n.ByKey(t.Context(), "key0001")
		_, errJob := n.Job(t.Context(), "1")
		if !errors.Is(errKey, ErrKeyUsed) || !errors.Is(errJob, errDamagedRecord) {
			t.Errorf("%q gave %v and %v", bad, errKey, errJob)
		}
		same(t, n.keptFiles())

		// Pruning must leave no entry that leads to it.
		n.clock.pass(2 * time.Hour)
		must(t, n.stop())
		must(t, n.edit(func(tx *bolt.Tx) error {
			for _, name := range []string{"records", "keys", "steps", "jobs", "summaries", "index"} {
				if key, _ := tx.Bucket([]byte(name)).Cursor().First(); key != nil {
					t.Errorf("%s still has %q", name, key)
				}
			}
			return nil
		})())
	}
}
