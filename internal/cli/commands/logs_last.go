package commands

import (
	"cmp"
	"os"
	"strings"
	"time"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/internal/base/format/safetext"
	"github.com/stepmgr/stepmgr/internal/node/output"
)

const (
	lastLinesCount, lastLinesBytes = 10, 4 << 10
	// lastLinesTimeout keeps a hung disk, which may be why the job failed, from holding up
	// the answer.
	lastLinesTimeout = 2 * time.Second
)

// lastLines returns the end of what a step wrote before it ended without success. It prefers
// the file of -e, and returns nothing if the caller cannot read any.
func lastLines(record api.Record) []string {
	if !record.State.Final() || record.State == api.Completed || record.State == api.Cancelled || record.Output == "" {
		return nil
	}
	read := make(chan string, 1)
	go func() { read <- cmp.Or(readEnd(record.ErrorOutput, record.UID), readEnd(record.Output, record.UID)) }()
	select {
	case text := <-read:
		var lines []string
		for line := range strings.Lines(text) {
			// A progress bar redraws its line, and a terminal would show only the last version.
			line = strings.TrimRight(line, "\r\n")
			lines = append(lines, line[strings.LastIndexByte(line, '\r')+1:])
		}
		return lines
	case <-time.After(lastLinesTimeout):
		return nil
	}
}

func readEnd(path string, owner uint32) string {
	if path == "" || path == os.DevNull {
		return ""
	}
	reader, err := output.Open(path, owner)
	if err != nil {
		return ""
	}
	defer reader.Close()
	var text strings.Builder
	if reader.SkipToLast(lastLinesCount, lastLinesBytes) == nil {
		_ = reader.CopyNew(&text, func(int64) {}) // A part is better than none.
	}
	return text.String()
}

// quoteLastLines returns the paragraph that shows a step's last lines, or "" if there are
// none.
func quoteLastLines(id string, lines []string) string {
	if len(lines) == 0 {
		return ""
	}
	text := "\nIts output ends as follows; \"stepmgr logs " + id + "\" has more.\n"
	for _, line := range lines {
		text += "  | " + safetext.Line(strings.ReplaceAll(line, "\t", "    ")) + "\n"
	}
	return text
}
