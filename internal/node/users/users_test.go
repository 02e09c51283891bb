package users

import (
	"strconv"
	"syscall"
	"testing"
)

func TestAnAnswerCountsThoughItsOutputStaysOpen(t *testing.T) {
	answer, err := run(t.Context(), "sh", "-c", "sleep 60 & echo $!")
	holder, _ := strconv.Atoi(answer)
	if holder <= 0 {
		t.Fatalf("have %q, %v", answer, err)
	}
	if errKill := syscall.Kill(holder, syscall.SIGKILL); err != nil || errKill != nil {
		t.Errorf("the lookup: %v; ending the process that holds its output: %v", err, errKill)
	}
}
