package slurmconf

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
)

func parseBoolean(text string) (bool, error) {
	switch strings.ToLower(text) {
	case "yes", "up", "true", "1":
		return true, nil
	case "no", "down", "false", "0":
		return false, nil
	}
	return false, errors.New("not a boolean; write yes or no")
}

// parsePercent uses a 32-bit float as Slurm does, because the rounding affects the exact
// number of bytes in a limit.
func parsePercent(text string) (float32, error) {
	percent, err := strconv.ParseFloat(text, 32)
	if err != nil || math.IsNaN(percent) || math.IsInf(percent, 0) || math.Signbit(percent) || strings.Contains(text, "_") {
		return 0, errors.New(`not a percentage; write a number without "%", such as 100 or 97.5`)
	}
	return float32(percent), nil
}

func parseMebibytes(text string) (uint64, error) {
	mebibytes, err := strconv.ParseUint(text, 10, 32)
	if err != nil {
		return 0, errors.New("not a number of MiB; write a whole number without a unit, such as 30")
	}
	return mebibytes, nil
}

// A check refuses a value that its key cannot have.
type check func(value string) error

func parsedBy[T any](parse func(string) (T, error)) check {
	return func(value string) error {
		_, err := parse(value)
		return err
	}
}

func oneOf(choices ...string) check {
	return func(value string) error {
		if !slices.Contains(choices, strings.ToLower(value)) {
			return fmt.Errorf("not a known value; write one of %s", strings.Join(choices, ", "))
		}
		return nil
	}
}
