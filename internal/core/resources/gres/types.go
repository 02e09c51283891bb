package gres

import (
	"slices"
	"strings"
)

// SpellOutTypes rewrites each item NAME:WORD whose word could be a type or a count, such as
// gpu:16g. The word is a type if the pool has that type, or if it has only whole devices of
// that name, since nobody asks for thousands of those. The item then becomes NAME:WORD:1.
// Otherwise the count is written out in digits.
func SpellOutTypes(request *string, entries []Entry) *string {
	if request == nil {
		return nil
	}
	specs := strings.Split(*request, ",")
	for i, spec := range specs {
		name, word, _ := strings.Cut(strings.TrimSpace(spec), ":")
		if !couldBeTypeOrCount(word) {
			continue
		}
		named := slices.DeleteFunc(slices.Clone(entries), func(e Entry) bool { return e.Name != name })
		hasType := slices.ContainsFunc(named, func(e Entry) bool { return e.Type == word })
		if hasType || len(named) > 0 && !slices.ContainsFunc(named, Entry.isCounted) {
			specs[i] = name + ":" + word + ":1"
		} else {
			count, _ := ParseCount(word)
			specs[i] = Item{Name: name, Count: count}.String()
		}
	}
	return new(strings.Join(specs, ","))
}

// SpellOutTypes is the function of that name for the pool's own entries.
func (p Pool) SpellOutTypes(request *string) *string { return SpellOutTypes(request, p.entries) }

func couldBeTypeOrCount(word string) bool {
	_, err := ParseCount(word)
	return err == nil && CheckType(word) == nil
}

func (e Entry) isCounted() bool { return e.Count > uint64(max(len(e.Files), len(e.MultipleFiles))) }

// Offers reports whether the entries can give any of an item's kind.
func Offers(entries []Entry, item Item) bool {
	return slices.ContainsFunc(entries, func(e Entry) bool {
		return e.Name == item.Name && (item.Type == "" || item.Type == e.Type || e.Detect && e.Type == "")
	})
}
