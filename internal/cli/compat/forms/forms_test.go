package forms_test

import (
	"fmt"
	"strings"
	"testing"
	"time"
	"unicode"

	"pgregory.net/rapid"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/internal/cli/compat/forms"
	"github.com/stepmgr/stepmgr/test/seeded"
)

func TestEveryFormOfAnIDLeadsBackToItsJob(t *testing.T) {
	seeded.Check(t, func(t *rapid.T) {
		native := rapid.SampledFrom([]string{"", "u"}).Draw(t, "manager") + fmt.Sprint(rapid.IntRange(1, 999_999_999).Draw(t, "number"))
		if index := rapid.IntRange(-1, api.MaxArrayIndex).Draw(t, "index"); index >= 0 {
			native += fmt.Sprint("_", index)
		}
		id, ok := forms.IDOf(native)
		if !ok || strings.Trim(id.Raw(), "0123456789") != "" || strings.Trim(id.String(), "0123456789_") != "" {
			t.Fatalf("%s becomes %s and %s", native, id, id.Raw())
		}
		for _, text := range []string{native, id.String(), id.Raw()} {
			if selector, err := forms.ParseSelector(text); err != nil || selector.Single().Native() != native {
				t.Fatalf("%s leads to %s, and not to %s: %v", text, selector.Single().Native(), native, err)
			}
		}
	})
}

// Scripts and pending jobs keep these numbers.
func TestTheNumbersOfIDsStayAsTheyAre(t *testing.T) {
	for native, want := range map[string]string{"42": "42", "u42": "1000000042", "42_7": "2042000007", "u1_0": "1000002001000000"} {
		if id, _ := forms.IDOf(native); id.Raw() != want {
			t.Errorf("%s: want %s, have %s", native, want, id.Raw())
		}
	}
	for _, chosen := range []string{"build", "007", "0", "u", "+1", "1000000042", "slurm-4", ""} {
		if id, ok := forms.IDOf(chosen); ok {
			t.Errorf("%q passes for job %s", chosen, id)
		}
	}
}

func TestListsOfIDs(t *testing.T) {
	selectors, err := forms.ParseSelectors("1,2_[3,5-6%2] 4.batch,")
	if have := fmt.Sprint(selectors, err); have != "[{1  } {2 3,5-6 } {4  batch}] <nil>" {
		t.Error(have)
	}
	for _, bad := range []string{"x", "0", "-1", "1_", "1_x", "1.", "1_[0-99999999]", "99999999999999999999", "2000000000", "1000000000", "2042000007_1"} {
		if selectors, err := forms.ParseSelectors(bad); err == nil {
			t.Errorf("%q is read as %v", bad, selectors)
		}
	}
}

func TestTimesAndSizesAreWrittenAsSlurmWritesThem(t *testing.T) {
	for d, want := range map[time.Duration]string{
		0: "0:00 00:00:00 00:00:00", 61500 * time.Millisecond: "1:01 00:01:01 01:01.500", 10 * time.Minute: "10:00 00:10:00 10:00.000",
		time.Hour: "1:00:00 01:00:00 01:00:00", 49 * time.Hour: "2-01:00:00 2-01:00:00 2-01:00:00",
	} {
		if have := forms.ShortElapsed(d) + " " + forms.Elapsed(d) + " " + forms.CPUTime(d); have != want {
			t.Errorf("%s: want %s, have %s", d, want, have)
		}
	}
	for bytes, want := range map[uint64]string{0: "0", 1500 << 10: "1500K", 1000 << 20: "1000M", 1536 << 20: "1.50G", 4 << 30: "4G", 1 << 63: "8192P"} {
		if have := forms.Size(bytes); have != want {
			t.Errorf("%d: want %s, have %s", bytes, want, have)
		}
	}
}

func TestTimesToBegin(t *testing.T) {
	now := time.Date(2030, time.March, 10, 14, 0, 0, 0, time.UTC)
	for text, want := range map[string]string{
		"now": "03-10 14:00:00", "now+90": "03-10 14:01:30", "now+1hour": "03-10 15:00:00", "NOW-2days": "03-08 14:00:00", "now+1weeks": "03-17 14:00:00",
		"16:30": "03-10 16:30:00", "9:15:30": "03-11 09:15:30", "4:00 pm": "03-10 16:00:00", "noon": "03-11 12:00:00", "teatime": "03-10 16:00:00",
		"midnight": "03-11 00:00:00", "tomorrow": "03-11 00:00:00", "2030-04-01": "04-01 00:00:00", "2030-04-01T08:05": "04-01 08:05:00",
		"04/01/30-08:05": "04-01 08:05:00", "040130": "04-01 00:00:00", "04/01": "04-01 00:00:00",
		"": "", "soon": "", "now+": "", "now5": "", "now+1year": "", "now+999999999weeks": "", "25:00": "", "2030-02-30": "",
	} {
		at, err := forms.ParseBegin(text, now)
		if (err != nil) != (want == "") || (err == nil && at.Format(time.DateTime) != "2030-"+want) {
			t.Errorf("%q: want %q, have %s, %v", text, want, at, err)
		}
	}
}

func FuzzANameStaysOnePartOfAPath(f *testing.F) {
	for _, name := range []string{"train", "../../.bashrc", "-rf", "a\nb", "%j", "\xff", "", strings.Repeat("é", 300)} {
		f.Add(name)
	}
	f.Fuzz(func(t *testing.T, name string) {
		file := forms.FileValues{ID: forms.ID{Number: 42, Index: forms.NoIndex}, Step: forms.BatchStep, Name: name}.Expand("%x-%J.out")
		if strings.ContainsFunc(file, unicode.IsControl) || strings.Contains(file, "/") || strings.ContainsAny(file[:1], ".-") || len(file) > 255 || !strings.HasSuffix(file, "-42.out") {
			t.Errorf("%q gives the file %q", name, file)
		}
	})
}

func FuzzSelectorsAndDates(f *testing.F) {
	for _, text := range []string{"1,2_[3-4].0", "2042000007", "now+1hour", "04/01/30-08:05"} {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		selectors, _ := forms.ParseSelectors(text)
		for _, s := range selectors {
			if id, ok := forms.IDOf(s.Single().Native()); !ok || id != s.Single() {
				t.Errorf("%q names %s, which is no job's id", text, s.Single().Native())
			}
		}
		now := time.Date(2030, time.March, 10, 14, 0, 0, 0, time.UTC)
		at, err := forms.ParseDate(text, now)
		if begin, errBegin := forms.ParseBegin(text, now); (err == nil) != (errBegin == nil) || (err == nil && begin.Before(at)) {
			t.Errorf("%q is the date %s, and the begin %s", text, at, begin)
		}
	})
}
