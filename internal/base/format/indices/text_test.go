package indices

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/stepmgr/stepmgr/test/seeded"
)

func mustParse(t *testing.T, list string) Set {
	t.Helper()
	set, err := Parse(list)
	if err != nil {
		t.Fatal(err)
	}
	return set
}

func TestListsAreWrittenInShort(t *testing.T) {
	for list, want := range map[string]string{
		"0": "0", "007": "7", "999999": "999999", "5-5": "5", "0-99": "0-99", "7,1,3": "1,3,7", "1,2,3,2": "1-3", " 1 - 3 , 5 ": "1-3,5",
		"1-9:2": "1-9:2", "1-10:2": "1-9:2", "1-5:2": "1,3,5", "1-5:9": "1", "0-63,64-127": "0-127", "0-999999:2,1-999999:2": "0-999999",
	} {
		if have := mustParse(t, list).String(); have != want {
			t.Errorf("%q: want %q, have %q", list, want, have)
		}
	}
}

func TestParseAgreesWithAMap(t *testing.T) {
	seeded.Check(t, func(t *rapid.T) {
		var terms []string
		want := model{}
		for range rapid.IntRange(1, 5).Draw(t, "terms") {
			first, step := rapid.IntRange(0, 300).Draw(t, "first"), rapid.IntRange(1, 70).Draw(t, "step")
			last := first + rapid.IntRange(0, 300).Draw(t, "length")
			terms = append(terms, fmt.Sprintf("%d-%d:%d", first, last, step))
			for index := first; index <= last; index += step {
				want[index] = true
			}
		}
		set, err := Parse(strings.Join(terms, ","))
		if err != nil {
			t.Fatal(err)
		}
		expectSet(t, strings.Join(terms, ","), set, want)
	})
}

func TestEverySetSurvivesJSON(t *testing.T) {
	seeded.Check(t, func(t *rapid.T) {
		set, want := drawSet(t)
		document, err := json.Marshal(set)
		if err != nil || string(document) != `"`+set.String()+`"` {
			t.Fatalf("%v is written as %s, %v", set, document, err)
		}
		read := Of(12345)
		if err := json.Unmarshal(document, &read); err != nil {
			t.Fatal(err)
		}
		expectSet(t, string(document), read, want)
	})
}

func TestParseArrayReadsHowManyRunAtOnce(t *testing.T) {
	for text, want := range map[string]int{"0-99": 0, "0-99%4": 4, "0-99 % 200": 200} {
		if set, atOnce, err := ParseArray(text); err != nil || set.Len() != 100 || atOnce != want {
			t.Errorf("%q: have %v, %d, %v", text, set, atOnce, err)
		}
	}
}

func TestRefusalsNameTheCauseAndTheRemedy(t *testing.T) {
	for phrase, texts := range map[string][]string{
		"is not a list of indices: write one such as 0-99": {"", ",", "1,", "-1", "1-", "1-2-3", "a", "1.5", "+1", "0x10", "1_0", "1 2", "5:2", "[1-3]", "%4", "1\x1b[2J"},
		"the highest index is 999999; add an offset":       {"1000000", "0-1000000", "0-" + strings.Repeat("9", 30)},
		"a range goes upward; write 1-9":                   {"9-1"},
		"a step is from 1 to 999999; write one such as":    {"1-9:", "1-9:-1", "1-9:0", "1-9:1000000"},
		"write a number from 1 after the %":                {"1-9%", "1-9%0", "1-9%-1", "1-9%x", "1-9%2%3"},
		"names too many indices twice; name each once":     {"0-999999,0-999999,0"},
	} {
		for _, text := range texts {
			if _, _, err := ParseArray(text); err == nil || !strings.Contains(err.Error(), phrase) || !strings.HasPrefix(err.Error(), `"`) || strings.Contains(err.Error(), "\x1b") {
				t.Errorf("%q: want %q, have %v", text, phrase, err)
			}
		}
	}
}

func TestHugeInputIsRefusedQuicklyAndInFewWords(t *testing.T) {
	for _, text := range []string{
		strings.Repeat("0-999999:2,", 200_000) + "0", strings.Repeat("9", 2<<20), strings.Repeat(",", 2<<20), "1%" + strings.Repeat("9", 2<<20),
	} {
		// Filling in every range of the first would take minutes.
		began := time.Now()
		if _, _, err := ParseArray(text); err == nil || len(err.Error()) > 250 || time.Since(began) > 5*time.Second {
			t.Errorf("%.20q: after %s, have %.300v", text, time.Since(began), err)
		}
	}
}

func TestJobIDs(t *testing.T) {
	for id, want := range map[string]int{"42_0": 0, "u12_3": 3, "42_999999": 999_999} {
		if array, index, ok := SplitJobID(id); !ok || index != want || JobID(array, index) != id {
			t.Errorf("%q: have %q, %d, %t", id, array, index, ok)
		}
	}
	for _, id := range []string{"", "42", "42_", "_3", "42_03", "42_+3", "42_-3", "42_3_4", "42_3.main", "42_x", "42_1000000"} {
		if array, index, ok := SplitJobID(id); ok {
			t.Errorf("%q is taken for job %d of the array %q", id, index, array)
		}
	}
}
