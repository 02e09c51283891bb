// Package gres hands out a node's generic resources: devices such as GPUs, and
// things that are only counted.
package gres

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"
)

// None is the request for nothing.
const None = "none"

// MaxCount keeps sums of counts far from wrapping around.
const MaxCount = 1 << 56

// An Item asks for a number of one resource. An empty Type takes any.
type Item struct {
	Name, Type string
	Count      uint64
	// Named asks for the one resource that has this Index.
	Named bool
	Index int
}

// A Request is what --gres asks for.
type Request []Item

// ParseRequest reads NAME[:TYPE][:N] and NAME@INDEX items, separated by commas.
func ParseRequest(text string) (Request, error) {
	if text == None {
		return nil, nil
	}
	var request Request
	for spec := range strings.SplitSeq(text, ",") {
		fields := strings.Split(strings.TrimSpace(spec), ":")
		item := Item{Name: fields[0], Count: 1}
		if name, number, _ := strings.Cut(item.Name, "@"); len(fields) == 1 {
			if index, err := strconv.ParseUint(number, 10, 16); err == nil {
				item.Name, item.Named, item.Index = name, true, int(index)
			}
		}
		if count, err := ParseCount(fields[len(fields)-1]); len(fields) > 1 && err == nil {
			item.Count, fields = count, fields[:len(fields)-1]
		}
		err := CheckName(item.Name)
		if len(fields) > 1 {
			item.Type = fields[1]
			err = cmp.Or(err, CheckType(item.Type))
		}
		if err != nil || len(fields) > 2 {
			return nil, fmt.Errorf("%.80q is not NAME[:TYPE][:N] or NAME@INDEX; write one such as gpu:2, gpu:a100:1 or gpu@0", spec)
		}
		for _, earlier := range request {
			if earlier.kind() == item.kind() {
				return nil, fmt.Errorf("%s is asked for twice; give it once, with the sum", item.kind())
			}
		}
		request = append(request, item)
	}
	return request, nil
}

// ParseCount reads a whole number. As in Slurm, K to P are powers of 1024.
func ParseCount(text string) (uint64, error) {
	digits := strings.TrimRight(text, "KMGTPkmgtp")
	count, err := strconv.ParseUint(digits, 10, 64)
	shift := 0
	if suffix := text[len(digits):]; suffix != "" {
		shift = 10 * (1 + strings.Index("KMGTP", strings.ToUpper(suffix[:1])))
	}
	if err != nil || len(text) > len(digits)+1 || count > MaxCount>>shift {
		return 0, fmt.Errorf("%.80q is not a count; write a whole number, such as 4 or 16K", text)
	}
	return count << shift, nil
}

// CheckName refuses a name that a request could not spell.
func CheckName(name string) error {
	const allowed = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_.+-"
	if name == "" || name == None || len(name) > 64 || strings.Trim(name, allowed) != "" {
		return fmt.Errorf("%.80q cannot be asked for with --gres; use 1 to 64 letters, digits, '_', '.', '+' or '-', and not %q", name, None)
	}
	return nil
}

// CheckType also refuses a type that would be taken for a count.
func CheckType(name string) error {
	if strings.Trim(name, "-0123456789") == "" {
		return fmt.Errorf("the type %.80q would be taken for a count; put a letter in it", name)
	}
	return CheckName(name)
}

// Kind writes NAME or NAME:TYPE.
func Kind(name, typ string) string { return strings.TrimSuffix(name+":"+typ, ":") }

func (i Item) kind() string {
	if i.Named {
		return i.Name + "@" + strconv.Itoa(i.Index)
	}
	return Kind(i.Name, i.Type)
}

func (i Item) String() string {
	if i.Named {
		return i.kind()
	}
	return i.kind() + ":" + strconv.FormatUint(i.Count, 10)
}

// Named reports whether the request leaves nothing to choose.
func (r Request) Named() bool {
	return !slices.ContainsFunc(r, func(item Item) bool { return !item.Named })
}

// String writes the request so that ParseRequest reads it back.
func (r Request) String() string {
	items := make([]string, len(r))
	for i, item := range r {
		items[i] = item.String()
	}
	return cmp.Or(strings.Join(items, ","), None)
}
