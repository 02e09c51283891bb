package history

import "time"

// A Moment is a reading of the node's clocks.
type Moment struct {
	BootID string        `json:"boot_id"`
	Uptime time.Duration `json:"uptime"`
	Wall   time.Time     `json:"wall"`
}

// An ageClock adds up the node's uptime over its boots. It measures the age of records,
// because nobody can set it. It stands still while the node is off, so a record may be kept
// longer than configured, but never shorter.
type ageClock struct {
	BootID string        `json:"boot_id"`
	Uptime time.Duration `json:"uptime"`
	Total  time.Duration `json:"total"`
}

// saveClockEvery is how often an idle node saves the clock. A reboot loses at most that much
// time.
const saveClockEvery = time.Hour

func (c ageClock) at(now Moment) ageClock {
	passed := now.Uptime
	if now.BootID == c.BootID {
		passed = max(now.Uptime-c.Uptime, 0)
	}
	return ageClock{BootID: now.BootID, Uptime: now.Uptime, Total: c.Total + passed}
}
