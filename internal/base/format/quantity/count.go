package quantity

import (
	"fmt"
	"strconv"
	"strings"
)

// ParseCount reads a whole number.
func ParseCount(text string) (uint64, error) {
	n, err := strconv.ParseUint(text, 10, 63)
	if err != nil {
		return 0, fmt.Errorf("%q is not a whole number; write one such as 100", text)
	}
	return n, nil
}

// FormatCount writes a number with its noun, such as "1 step" or "2 processes".
func FormatCount[N int | uint64](n N, noun string) string {
	switch {
	case n == 1:
		return "1 " + noun
	case strings.HasSuffix(noun, "s"):
		return fmt.Sprintf("%d %ses", n, noun)
	}
	return fmt.Sprintf("%d %ss", n, noun)
}
