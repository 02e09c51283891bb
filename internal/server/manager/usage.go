package manager

import (
	"time"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/cgroup"
)

const (
	firstSample = 200 * time.Millisecond
	// A step is sampled ten times over its age so far, but at least every
	// slowSample. On a crowded node each step adds sampleShare to that, so that
	// sampling as a whole never costs more; restingShare is for a step whose memory
	// has not moved since the last look.
	slowSample   = 2 * time.Second
	sampleShare  = 50 * time.Millisecond
	restingShare = 10 * sampleShare
	// slowestTick bounds how many samples come at once.
	slowestTick = 8 * time.Second
)

// sample notes a step's memory without page cache, whose peak the kernel does
// not keep. It returns when to sample next.
func (m *Manager) sample(s *step) time.Duration {
	held := s.payload.HeldMemory()
	// A kill by the node's own OOM killer sends no notification on cgroup v1.
	if !s.payload.AnnouncesEveryOOM() {
		m.judgeOOM(s)
	}
	m.watchPressure(s)
	m.mu.Lock()
	defer m.mu.Unlock()
	share := restingShare
	if held != nil && *held != s.held {
		s.held, share = *held, sampleShare
	}
	if peak := higher(s.Record.Usage.MemorySampledPeakBytes, held); !s.Counted && peak != s.Record.Usage.MemorySampledPeakBytes {
		// Saving every rise would be wasteful; a restart then forgets little.
		if s.Record.Usage.MemorySampledPeakBytes = peak; *peak > s.savedPeak+s.savedPeak/16 {
			s.savedPeak = *peak
			m.save(s)
		}
	}
	byAge := min(max(time.Since(s.Record.Started)/10, firstSample), slowSample)
	return untilSharedTick(monotonic(), max(byAge, share*time.Duration(len(m.steps)-1)))
}

// untilSharedTick shortens a long pause, by less than half, so that it ends
// together with those of other steps. Waking costs the manager more than a sample.
func untilSharedTick(now, pause time.Duration) time.Duration {
	for tick := slowestTick; tick >= time.Second; tick /= 2 {
		if pause >= 2*tick {
			return pause - (now+pause)%tick
		}
	}
	return pause
}

func higher(a, b *uint64) *uint64 {
	if a == nil || (b != nil && *b > *a) {
		return b
	}
	return a
}

// withCounters returns usage with a fresh reading of the kernel's counters.
func withCounters(usage api.Usage, read cgroup.Usage) api.Usage {
	return api.Usage{
		WallUSec:               usage.WallUSec,
		CPUUSec:                read.CPUUSec,
		CPUUserUSec:            read.CPUUserUSec,
		CPUSystemUSec:          read.CPUSystemUSec,
		CPUThrottledUSec:       read.CPUThrottledUSec,
		MemoryBytes:            read.MemoryBytes,
		Pids:                   read.Pids,
		MemoryPeakBytes:        read.MemoryPeakBytes,
		MemorySampledPeakBytes: usage.MemorySampledPeakBytes,
		SwapPeakBytes:          read.SwapPeakBytes,
		IOReadBytes:            read.IOReadBytes,
		IOWriteBytes:           read.IOWriteBytes,
		PidsPeak:               read.PidsPeak,
		CPUStallUSec:           read.CPUStallUSec,
		MemoryStallUSec:        read.MemoryStallUSec,
		IOStallUSec:            read.IOStallUSec,
	}
}

// current returns a live step's record with its usage as of now.
func (m *Manager) current(s *step) api.Record {
	read := s.payload.Usage()
	m.mu.Lock()
	defer m.mu.Unlock()
	record := s.view()
	if !s.Counted {
		record.Usage = withCounters(record.Usage, read)
	}
	return record
}
