package quantity

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
)

// ParseCount reads a whole number in decimal, even if it has leading zeros. It accepts
// surrounding spaces and a final ".0", because programs often print numbers that way.
func ParseCount(text string) (uint64, error) {
	digits := strings.TrimSuffix(strings.TrimSpace(text), ".0")
	n, err := strconv.ParseUint(digits, 10, 63)
	if errors.Is(err, strconv.ErrRange) {
		return 0, fmt.Errorf("%q is too large; write a smaller number", text)
	} else if err != nil {
		return 0, fmt.Errorf("%q is not a whole number%s; write only digits, such as 100", text, numberMistake(text))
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
