package display

import (
	"fmt"
	"strings"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/internal/base/format/quantity"
	"github.com/stepmgr/stepmgr/internal/base/format/safetext"
)

// The managers that a Queue can belong to.
const (
	SystemManager = "system"
	OwnManager    = "own"
)

// A Queue is the state of one manager's queue.
type Queue struct {
	Manager string `json:"manager"`
	api.Queue
}

func (q Queue) subject() string {
	if q.Manager == OwnManager {
		return "Your own queue"
	}
	return "The system's queue"
}

// Queues prints the state of each queue.
func (s *Screen) Queues(queues []Queue) error {
	var out strings.Builder
	for _, q := range queues {
		state := s.paint(green, "active")
		if q.Paused != nil {
			state = s.paint(yellow, "paused")
		}
		fmt.Fprintf(&out, "%s is %s, with %s.\n", q.subject(), state, quantity.FormatCount(q.Pending, "pending job"))
		if q.Paused != nil {
			fmt.Fprintf(&out, "It was paused on %s\n", pauseDetails(*q.Paused))
		}
		out.WriteString(s.problemNote(q))
	}
	return s.print(out.String())
}

// queueNotes returns a line for each queue that is paused, and for each that has a problem.
func (s *Screen) queueNotes(queues []Queue) (notes string) {
	for _, q := range queues {
		if q.Paused != nil {
			notes += s.paint(yellow, q.subject()+" has been paused since "+pauseDetails(*q.Paused)) + "\n"
		}
		notes += s.problemNote(q)
	}
	return notes
}

func (s *Screen) problemNote(q Queue) string {
	if q.Problem == "" {
		return ""
	}
	return s.paint(red, q.subject()+" has a problem: "+safetext.Line(q.Problem)) + "\n"
}

func pauseDetails(pause api.Pause) string {
	if pause.Reason == "" {
		return moment(pause.Since) + "."
	}
	return moment(pause.Since) + ": " + safetext.Line(pause.Reason)
}
