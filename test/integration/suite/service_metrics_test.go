//go:build guest

package suite

import (
	"fmt"
	"io"
	"net/http"
	"regexp"
	"strconv"
	"strings"
	"testing"
)

const metricsPort = "9817"

func scrapeMetrics() (string, error) {
	response, err := http.Get("http://127.0.0.1:" + metricsPort + "/metrics")
	if err != nil {
		return "", err
	}
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	return string(text), err
}

// metric is -1 for a series that is not there.
func metric(text, series string) float64 {
	match := regexp.MustCompile(`(?m)^stepmgr_` + regexp.QuoteMeta(series) + ` (\S+)$`).FindStringSubmatch(text)
	if match == nil {
		return -1
	}
	value, _ := strconv.ParseFloat(match[1], 64)
	return value
}

func TestSlowMetricsFollowTheNode(t *testing.T) {
	withService(t)
	if _, err := scrapeMetrics(); err == nil {
		t.Fatal("metrics are served without being configured")
	}
	configure(t, "metrics:\n  listen: "+metricsPort+"\n")
	var before, after string
	eventually(t, func() (err error) {
		before, err = scrapeMetrics()
		return err
	})
	equal(t, "listeners", mustSh(t, "ss -Hltn 'sport = :"+metricsPort+"' | awk '{ print $4 }'"), "127.0.0.1:"+metricsPort)

	newJob(t, "--id", "watched", "--mem", "64M")
	ok(t, "run", "--job", "watched", "--detach", "--", "sleep", "86399")
	stepmgr("run", "--mem", "32M", "--", "dd", "if=/dev/zero", "of=/dev/null", "bs=100M", "count=1").expect(t, 137)
	ok(t, "run", "--", "sh", "-c", "sleep 600 &")

	const step = `{job_id="watched",step="0",uid="0"}`
	eventually(t, func() (err error) {
		if after, err = scrapeMetrics(); err != nil {
			return err
		}
		for series, rise := range map[string]float64{
			`jobs`:                   1,
			`steps{state="running"}`: 2,
			`steps_started_total`:    4,
			`stragglers_total`:       1,

			`steps_finished_total{state="out-of-memory"}`: 1,
			`oom_kills_total{cause="job-limit"}`:          1,
		} {
			if metric(after, series)-metric(before, series) != rise {
				return fmt.Errorf("%s did not rise by %v from\n%s\nto\n%s", series, rise, before, after)
			}
		}
		return nil
	})
	t.Log("\n" + after)
	equal(t, "memory limit", metric(after, "step_memory_limit_bytes"+step), 64<<20)
	equal(t, "pids", metric(after, "step_pids"+step), 1)
	if metric(after, "step_memory_bytes"+step) <= 0 || metric(after, "step_cpu_seconds_total"+step) <= 0 || strings.Contains(after, "sleep") {
		t.Fatal("want the step's usage, and not its command")
	}
}
