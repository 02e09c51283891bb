package config

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
)

// keys maps each dotted key of a mapping to the setter for its value.
type keys map[string]setter

func (k keys) and(more keys) keys {
	maps.Copy(k, more)
	return k
}

// below lists the keys that begin with a prefix.
func (k keys) below(prefix string) []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(k)), func(key string) bool { return !strings.HasPrefix(key, prefix) })
}

func (k keys) read(values map[string]any) error {
	for _, key := range slices.Sorted(maps.Keys(values)) {
		set, known := k[key]
		switch empty := values[key] == nil; {
		case known && empty:
			return fmt.Errorf("%s has no value; give it one, or remove the line", key)
		case known:
			if err := set(values[key]); err != nil {
				return fmt.Errorf("%s: %w", key, err)
			}
		case len(k.below(key+".")) == 0:
			return k.unknown(key)
		case !empty:
			return fmt.Errorf("%s is a section, not a value; its keys are %s", key, strings.Join(k.below(key+"."), ", "))
		}
	}
	return nil
}

func (k keys) unknown(key string) error {
	section, _, _ := strings.Cut(key, ".")
	if k[section] != nil {
		return fmt.Errorf("%s is not a section, so there is no key %q; give it a value, or a list whose items begin with \"- \"", section, key)
	}
	known := k.below(section + ".")
	if len(known) == 0 {
		known = k.below("")
	}
	return fmt.Errorf("unknown key %q; remove it, or use one of %s", key, strings.Join(known, ", "))
}

// eachItem reads a list of mappings.
func eachItem(read func(values map[string]any) error) setter {
	return func(value any) error {
		items, isList := value.([]any)
		if !isList {
			return errors.New(`this takes a list; begin each item with "- name:"`)
		}
		for i, item := range items {
			values, _ := item.(map[string]any)
			if values["name"] == nil {
				return fmt.Errorf(`item %d has no name; begin it with "- name:"`, i+1)
			} else if err := read(values); err != nil {
				return fmt.Errorf("item %d: %w", i+1, err)
			}
		}
		return nil
	}
}
