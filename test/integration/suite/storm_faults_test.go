//go:build guest

package suite

import (
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/stepmgr/stepmgr/api"
)

// longestMeanGap is the mean number of steps between two faults of a long storm.
const longestMeanGap = 32

// faultKinds has what can go wrong. Each round of faults has as many of a kind as its weight says.
func faultKinds(killing bool) []choice[func(*scene)] {
	shell := func(script string) func(*scene) { return func(c *scene) { mustSh(c, script) } }
	all := []choice[func(*scene)]{
		{"daemon-reload", 1, shell("systemctl daemon-reload")},
		{"daemon-reexec", 1, shell("systemctl daemon-reexec")},
		// logind does not come back by itself once the bus has gone.
		{"restart of dbus", 1, shell("systemctl reset-failed dbus systemd-logind; systemctl restart dbus && systemctl restart systemd-logind")},
		{"state disk hangs", 1, func(c *scene) { c.withoutDisk("dmsetup suspend --nolockfs --noflush state", "dmsetup resume state") }},
		{"state disk frozen", 1, func(c *scene) { c.withoutDisk("fsfreeze -f /var/lib/stepmgr", "fsfreeze -u /var/lib/stepmgr") }},
		{"logout", 1, func(c *scene) { c.logOut(killing) }},
	}
	if killing {
		all = append(all, choice[func(*scene)]{"manager killed", 6, func(c *scene) { must(c, killManager(1)) }})
	}
	return all
}

// upset causes one fault at a time. It keeps pace with the steps that begin, so that a
// fast machine gets as many faults as a slow one, and a short storm about one round.
func (s *storm) upset(killing bool, stepBegun <-chan struct{}) {
	random := rand.New(rand.NewPCG(^*stormSeed, uint64(len(faultKinds(killing)))))
	meanGap := min(max(*stormSteps/14, 1), longestMeanGap)
	if !killing {
		meanGap *= 2 // The kills were half of all faults.
	}
	var round []choice[func(*scene)]
	for _, kind := range faultKinds(killing) {
		round = append(round, slices.Repeat([]choice[func(*scene)]{kind}, kind.weight)...)
	}
	for {
		random.Shuffle(len(round), func(i, j int) { round[i], round[j] = round[j], round[i] })
		for _, fault := range round {
			for range 1 + random.IntN(2*meanGap-1) {
				if _, more := <-stepBegun; !more || s.failures.Load() >= mostFailures {
					return
				}
			}
			s.play(fmt.Sprint("f", s.faults.Add(1)), "", random, func(c *scene) {
				c.pauseUpTo(time.Second)
				c.count(fault.name)
				fault.value(c)
			})
		}
	}
}

// diskOutages tells the scenes when the state disk is away.
type diskOutages struct {
	// away is locked for as long as an outage lasts.
	away sync.RWMutex
	// changes counts each beginning and each end, so it is odd during an outage.
	changes atomic.Int64
}

func blamesDisk(err error) bool {
	return err != nil && strings.Contains(err.Error(), "/var/lib/stepmgr does not answer")
}

// explains reports whether an error blames the disk, and the disk has been away since changes had a value.
func (d *diskOutages) explains(err error, changesBefore int64) bool {
	return blamesDisk(err) && (changesBefore%2 == 1 || d.changes.Load() != changesBefore)
}

func (d *diskOutages) awaitReturn() {
	d.away.RLock()
	defer d.away.RUnlock()
}

// withoutDisk gives the state disk back only once a job has been timed out without it.
// Every third time it also waits until a submission is refused, which takes 20 seconds.
func (c *scene) withoutDisk(takeAway, giveBack string) {
	c.disk.away.Lock()
	defer c.disk.away.Unlock()
	earlierOutages := c.disk.changes.Add(1) / 2
	defer c.disk.changes.Add(1)
	defer func() {
		mustSh(c, giveBack)
		// Until then, a kill of the manager may bring a refused job back, as docs/queue.md says.
		awaitSoundQueue(c)
		eventually(c, func() error { return system.History(c.ctx, api.Filter{Last: 1}, func(api.Record) error { return nil }) })
	}()
	mustSh(c, takeAway)

	timesOut := destiny{script: forever, limits: api.Limits{TimeUSec: microseconds(time.Second)}, state: api.Timeout, status: 124}
	spec := timesOut.spec(c.newName(), "")
	spec.NewJobID = spec.Label // A number may need the disk.
	c.countStep()
	started, err := system.Start(c.ctx, spec)
	must(c, err)
	c.holdTo(timesOut, finalRecord(c, started.Record.ID))

	if earlierOutages%3 == 0 {
		c.storm.count("submissions refused")
		// If it runs after all, the end finds a record that nothing expects.
		_, err := system.Submit(c.ctx, api.Submission{Step: succeeds.spec(c.newName(), "")})
		if !blamesDisk(err) {
			c.Fatalf("a submission without the disk gave %v", err)
		}
	}
}

// logOut has a member start a job over ssh and log out. The job must keep its shared
// memory, which logind must then delete once the job has ended.
func (c *scene) logOut(killing bool) {
	name, mayEnd := c.newName(), newGate(c)
	defer mayEnd.open()
	shared := "/dev/shm/" + name
	c.countStep()
	job := alice.login(c, fmt.Sprintf(`echo kept >%[1]s && stepmgr run --detach --name %[2]s -- sh -c 'echo >>%[2]s; %[3]s; grep -q kept %[1]s' &&
		timeout %[4]d bash -c '%[5]s'`, shared, name, mayEnd.wait, int(patience.Seconds()), awaitHeldSession)).expect(c, 0).out()
	if killing {
		c.storm.count("manager killed")
		must(c, killManager(1))
	}
	eventually(c, func() error {
		if open := sessionsOpenedBy("sshd", alice); len(open) > 0 {
			return fmt.Errorf("logind still has %v", open)
		}
		return nil
	})
	c.runDetached(destiny{script: "grep -q kept " + shared + " && [ -d /run/user/1001 ]", state: api.Completed}, strings.TrimSuffix(job, "."+api.MainStep))
	mayEnd.open()
	c.holdTo(succeeds, c.wait(api.Target{ID: job}))
	eventually(c, func() error {
		for _, path := range []string{shared, "/run/user/1001", "/run/systemd/users/1001"} {
			if exists(path) {
				return fmt.Errorf("logind has not removed %s", path)
			}
		}
		return nil
	})
}

// sessionsOpenedBy reads logind's files, which costs far less than loginctl does.
func sessionsOpenedBy(service string, u user) (found []string) {
	files, _ := filepath.Glob("/run/systemd/sessions/*[0-9]")
	for _, file := range files {
		text, _ := os.ReadFile(file) // A session that has just ended has no file.
		if lines := strings.Split(string(text), "\n"); slices.Contains(lines, "SERVICE="+service) && slices.Contains(lines, fmt.Sprint("UID=", u.uid)) {
			found = append(found, file)
		}
	}
	return found
}
