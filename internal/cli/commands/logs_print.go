package commands

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math"
	"os"
	"strings"
	"time"

	"golang.org/x/term"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/internal/base/format/quantity"
	"github.com/stepmgr/stepmgr/internal/base/format/safetext"
	"github.com/stepmgr/stepmgr/internal/node/output"
)

// openingTime is how long a task may take after its start to truncate the files of -o and
// -e.
const openingTime = 2 * time.Second

// An outputPrinter prints a job's files, and remembers how far it has got.
type outputPrinter struct {
	id string
	// tail applies to the first attempt that is printed.
	tail    *int
	streams []*outputStream
}

type outputStream struct {
	path   string
	to     *os.File
	tail   *int
	reader *output.Reader
}

func (p *outputPrinter) close() {
	for _, stream := range p.streams {
		if stream.reader != nil {
			stream.reader.Close()
		}
	}
}

// print prints what is new in the files of a record. Unless last is set, it skips a file
// that the task has not opened yet.
func (p *outputPrinter) print(record api.Record, last bool) error {
	switch {
	case record.NeverRan():
		return fmt.Errorf("%s never ran, and has no output; \"stepmgr why %s\" tells why", p.id, p.id)
	case (record.Output == "" || record.Output == os.DevNull) && record.ErrorOutput == "":
		return fmt.Errorf("the output of %s was discarded: -o named %s, or the manager could not keep it, as its log then says", p.id, os.DevNull)
	}
	paths := []string{record.Output, record.ErrorOutput}
	for i, to := range []*os.File{os.Stdout, os.Stderr} {
		if len(p.streams) == i {
			p.streams = append(p.streams, &outputStream{path: paths[i], to: to, tail: p.tail})
		} else if earlier := p.streams[i]; earlier.path != paths[i] {
			// A later attempt has its own file of kept output, whereas it appends to the same
			// file of -o.
			if earlier.reader != nil {
				earlier.reader.Close()
			}
			p.streams[i] = &outputStream{path: paths[i], to: to}
		}
	}
	var problems []error
	for i, stream := range p.streams {
		if stream.path == "" || stream.path == os.DevNull {
			continue
		}
		kept := i == 0 && record.OutputKept
		switch err := stream.print(record, !kept && !last); {
		case !errors.Is(err, fs.ErrNotExist):
			problems = append(problems, err)
		case kept:
			problems = append(problems, fmt.Errorf("the output of %s has been deleted, as output.max_age and per_user.output_bytes have it; use -o for output that must stay", p.id))
		case last:
			problems = append(problems, fmt.Errorf("%s, the output file of %s, is not there; if nobody has removed it, \"stepmgr why %s\" tells why", stream.path, p.id, p.id))
		}
	}
	return errors.Join(problems...)
}

func (s *outputStream) print(record api.Record, mayBeStale bool) error {
	if s.reader == nil {
		if err := s.open(record, mayBeStale); s.reader == nil || err != nil {
			return err
		}
	}
	var to io.Writer = s.to
	if !isOwn(record) && term.IsTerminal(int(s.to.Fd())) {
		to = escaper{to}
	}
	return s.reader.CopyNew(to, func(bytes int64) {
		say(fmt.Sprintf("%s of output were dropped here, since only the end is kept; use -o to keep all", quantity.FormatSize(uint64(bytes))))
	})
}

// open opens the stream's file. It leaves the stream closed if the file still has the output
// of an earlier job.
func (s *outputStream) open(record api.Record, mayBeStale bool) error {
	reader, err := output.Open(s.path, record.UID)
	if err != nil {
		return err
	}
	info, err := reader.Stat()
	if to, _ := s.to.Stat(); err == nil && to != nil && os.SameFile(info, to) {
		err = fmt.Errorf("%s would be copied into itself; send the output of logs elsewhere", s.path)
	}
	if err != nil || (mayBeStale && info.ModTime().Before(record.Started) && time.Since(record.Started).Abs() < openingTime) {
		reader.Close()
		return err
	}
	if s.reader = reader; s.tail != nil {
		return reader.SkipToLast(*s.tail, math.MaxInt64)
	}
	return nil
}

// An escaper keeps another user's output from acting on the reader's terminal.
type escaper struct{ to io.Writer }

func (e escaper) Write(data []byte) (int, error) {
	var safe strings.Builder
	for rest := string(data); rest != ""; {
		end := strings.IndexAny(rest, "\n\t")
		if end < 0 {
			safe.WriteString(safetext.Line(rest))
			break
		}
		safe.WriteString(safetext.Line(rest[:end]) + rest[end:end+1])
		rest = rest[end+1:]
	}
	_, err := io.WriteString(e.to, safe.String())
	return len(data), err
}
