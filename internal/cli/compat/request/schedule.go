package request

import (
	"cmp"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/internal/base/format/indices"
	"github.com/stepmgr/stepmgr/internal/cli/compat/forms"
)

// readSchedule reads the options that say when a batch job may start.
func (r *reader) readSchedule(b *Batch, now time.Time) {
	s := &b.Submission
	s.Hold = r.Has("hold")
	var err error
	if r.Has("array") {
		s.Array = strings.TrimSuffix(strings.NewReplacer("[", "", "]", "").Replace(r.Options["array"]), "%0")
		b.Indices, b.AtOnce, err = indices.ParseArray(s.Array)
		r.fail("array", err)
	}
	if r.Has("begin") {
		s.Begin, err = forms.ParseBegin(r.Options["begin"], now)
		r.failToRead("begin", err)
	}
	if r.Has("nice") {
		nice, err := strconv.ParseInt(cmp.Or(r.Options["nice"], "100"), 10, 32)
		if s.Priority = -int(max(-api.MaxPriority, min(nice, api.MaxPriority))); err != nil {
			r.fail("nice", fmt.Errorf("%.80q is not a number; write one such as 100", r.Options["nice"]))
		}
	}
	if answer := r.Options["kill-on-invalid-dep"]; r.Has("kill-on-invalid-dep") && !strings.EqualFold(answer, "yes") {
		r.fail("kill-on-invalid-dep", errors.New("stepmgr always cancels a job whose dependency can no longer be met; write yes, or remove the option"))
	}
	if text := r.Options["dependency"]; text != "" && text != "0" {
		for term := range strings.SplitSeq(text, ",") {
			r.fail("dependency", b.addDependency(strings.TrimSpace(term)))
		}
	}
}

// addDependency reads "singleton", TYPE:ID[:ID…], or a bare id for afterany.
func (b *Batch) addDependency(term string) error {
	s := &b.Submission
	kind, ids, _ := strings.Cut(term, ":")
	if _, err := forms.ParseSelector(term); err == nil {
		kind, ids = "afterany", term
	}
	list := map[string]*[]string{"after": &s.AfterStart, "afterany": &s.After, "afterok": &s.AfterOK, "afternotok": &s.AfterFail}[strings.ToLower(kind)]
	switch {
	case strings.EqualFold(term, "singleton"):
		b.Singleton = true
		return nil
	case strings.Contains(term, "?"):
		return errors.New("stepmgr cannot wait for either of two jobs; separate them with a comma, to wait for both")
	case strings.Contains(term, "+"):
		return errors.New("stepmgr cannot wait for some minutes after another job's start; remove the +MINUTES, or use --begin")
	case list == nil:
		return fmt.Errorf("%.80q is not supported; use after, afterany, afterok, afternotok or singleton", kind)
	}
	for text := range strings.SplitSeq(ids, ":") {
		selector, err := forms.ParseSelector(text)
		if err != nil {
			return err
		} else if selector.Step != "" {
			return fmt.Errorf("%.80q is a step; name its job", text)
		} else if s.Dependencies()+selector.Indices.Len() > api.MaxDependencies {
			return fmt.Errorf("a job may wait for at most %d others; name their whole array", api.MaxDependencies)
		}
		for _, id := range selector.Each() {
			*list = append(*list, id.Native())
		}
	}
	return nil
}
