// Package gres hands out a node's generic resources: devices such as GPUs, and
// things that are only counted.
package gres

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
)

// None is the request for nothing.
const None = "none"

// MaxCount keeps sums of counts far from wrapping around.
const MaxCount = 1 << 56

// A name or a type may have only these characters, and at most this length.
const (
	nameCharacters = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_.+-"
	maxNameBytes   = 64
)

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
// It reads the last word of gpu:16g as a count, so SpellOutTypes must come first.
func ParseRequest(text string) (Request, error) {
	if text == None {
		return nil, nil
	}
	var request Request
	var kinds []string
	for spec := range strings.SplitSeq(text, ",") {
		spec = strings.TrimSpace(spec)
		item, err := parseItem(spec)
		if err != nil {
			return nil, fmt.Errorf("%.80q is not NAME[:TYPE][:N] or NAME@INDEX; %w", spec, err)
		}
		// A word such as 16g may turn out to be a type, so gpu:16g and gpu:32g are not yet
		// duplicates.
		kind := item.kind()
		if _, word, _ := strings.Cut(spec, ":"); couldBeTypeOrCount(word) {
			kind = spec
		}
		if slices.Contains(kinds, kind) {
			return nil, fmt.Errorf("%s is asked for twice; give it once, with the sum", kind)
		}
		request, kinds = append(request, item), append(kinds, kind)
	}
	return request, nil
}

// parseItem parses one item of a request. The text of its error says how to correct the item.
func parseItem(spec string) (Item, error) {
	fields := strings.Split(spec, ":")
	item := Item{Name: fields[0], Count: 1}
	if name, number, named := strings.Cut(spec, "@"); named {
		index, err := strconv.ParseUint(number, 10, 16)
		if err != nil || CheckName(name) != nil {
			return item, errors.New("give each index an item of its own, without a type or a count, as in gpu@0,gpu@1")
		}
		return Item{Name: name, Count: 1, Named: true, Index: int(index)}, nil
	}
	if count, err := ParseCount(fields[len(fields)-1]); len(fields) > 1 && err == nil {
		item.Count, fields = count, fields[:len(fields)-1]
	}
	if len(fields) > 1 {
		item.Type = fields[1]
	}
	switch {
	case spec == None:
		return item, fmt.Errorf("%s cannot be combined with other items", None)
	case CheckName(item.Name) != nil, len(fields) > 1 && CheckName(item.Type) != nil:
		return item, errors.New("write one such as gpu:2, gpu:a100:1 or gpu@0")
	case len(fields) > 2:
		return item, errors.New("the count is a whole number and comes last, as in gpu:a100:2")
	case len(fields) > 1 && CheckType(item.Type) != nil:
		return item, errors.New("a count is one whole number and a type has a letter in it, as in gpu:rtx4090:2")
	}
	return item, nil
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
	if name == "" || name == None || len(name) > maxNameBytes || strings.Trim(name, nameCharacters) != "" {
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
