package bench

import (
	"fmt"
	"strings"
	"time"
)

// Row prints one measure beside the most that it may be, which is 0 if it has no
// target. A target that is missed fails nothing.
func Row(measure string, value, most float64, from string) {
	target := "-"
	if most > 0 {
		target = fmt.Sprintf("at most %.3g: %s", most, map[bool]string{true: "reached", false: "missed"}[value <= most])
	}
	fmt.Printf("| %s | %s | %s | %s |\n", strings.ToUpper(measure[:1])+measure[1:], figure(value), target, from)
}

// RatioRow prints the ratio of two times.
func RatioRow(measure string, ours, theirs time.Duration, most float64) {
	Row(measure, float64(ours)/float64(theirs), most, milliseconds(ours)+", "+milliseconds(theirs))
}

func milliseconds(d time.Duration) string { return figure(d.Seconds()*1000) + " ms" }

// figure gives three digits, or all that stand before the point.
func figure(value float64) string {
	if value >= 100 {
		return fmt.Sprintf("%.0f", value)
	}
	return fmt.Sprintf("%.3g", value)
}
