package proc

import (
	"os"
	"strconv"
	"strings"
)

// Fields are the lines of /proc/PID/status, by their names.
type Fields map[string]string

// ReadFields reads /proc/PID/status.
func ReadFields(pid int) (Fields, error) {
	text, err := Read(pid, "status")
	return parseFields(text), err
}

func parseFields(text string) Fields {
	fields := Fields{}
	for line := range strings.Lines(text) {
		name, value, _ := strings.Cut(line, ":")
		fields[name] = strings.TrimSpace(value)
	}
	return fields
}

// Mask returns a set of signals or capabilities, which is empty if the line is missing.
func (f Fields) Mask(name string) uint64 {
	mask, _ := strconv.ParseUint(f[name], 16, 64)
	return mask
}

// IOBytes returns how much a process has read and written, also through pipes and sockets.
// It is 0 for a process that has gone, or that the caller may not inspect.
func IOBytes(pid int) (total uint64) {
	text, _ := Read(pid, "io")
	fields := parseFields(text)
	for _, name := range []string{"rchar", "wchar"} {
		bytes, _ := strconv.ParseUint(fields[name], 10, 64)
		total += bytes
	}
	return total
}

// Numbers returns the entries of a directory of /proc that are numbers: processes,
// threads or descriptors. A directory that cannot be read has none.
func Numbers(dir string) (numbers []int) {
	entries, _ := os.ReadDir(dir)
	for _, entry := range entries {
		if number, err := strconv.Atoi(entry.Name()); err == nil {
			numbers = append(numbers, number)
		}
	}
	return numbers
}

// Threads returns the ids of a process's threads. A process that has gone has none.
func Threads(pid int) []int { return Numbers("/proc/" + strconv.Itoa(pid) + "/task") }

// Children returns the children of all of a process's threads, as far as /proc tells.
func Children(pid int) (children []int) {
	for _, thread := range Threads(pid) {
		list, _ := Read(pid, "task/"+strconv.Itoa(thread)+"/children")
		for word := range strings.FieldsSeq(list) {
			if child, err := strconv.Atoi(word); err == nil {
				children = append(children, child)
			}
		}
	}
	return children
}
