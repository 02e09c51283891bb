package config

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/stepmgr/stepmgr/internal/base/format/quantity"
)

// suspiciousValues returns a warning for each value that is valid, but probably does not
// mean what its writer intended. values holds the keys of one file, or of one item of the
// list "users".
func suspiciousValues(values map[string]any) (warnings []string) {
	for _, key := range slices.Sorted(maps.Keys(values)) {
		if text, isText := values[key].(string); isText {
			if warning := suspiciousValue(key, text); warning != "" {
				warnings = append(warnings, key+": "+warning)
			}
		}
	}
	users, _ := values["users"].([]any)
	for _, item := range users {
		user, _ := item.(map[string]any)
		for _, warning := range suspiciousValues(user) {
			warnings = append(warnings, fmt.Sprintf("users: %s: %s", user["name"], warning))
		}
	}
	return warnings
}

func suspiciousValue(key, text string) string {
	switch key {
	case "defaults.mem", "per_user.mem", "ceilings.mem", "reserved.memory", "memory.min_ram", "memory.node_memory", "history.max_bytes":
		return quantity.SizeWarning(text)
	case "history.max_age":
		return quantity.AgeWarning(text)
	case "memory.ram_percent", "memory.max_ram_percent":
		if share, err := parseShare(text, false); err == nil && share <= 1 && !strings.HasSuffix(text, "%") {
			return fmt.Sprintf("%s is a percentage, not a fraction; write %.4g if you meant that share, or else %[1]s%%", text, 100*share)
		}
	}
	return ""
}
