package secret

import (
	"cmp"
	"crypto/rand"
	"encoding/base64"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"
)

// With two letters, needles overlap and share their grams.
func TestTheFinderFindsWhatLookingEverywhereDoes(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		word := func(least, most int) *rapid.Generator[string] {
			return rapid.StringOfN(rapid.SampledFrom([]rune("ab")), least, most, -1)
		}
		needles := rapid.SliceOfNDistinct(word(minLength, 3*indexable), 1, 6, rapid.ID).Draw(t, "needles")
		text := strings.Join(rapid.SliceOf(rapid.OneOf(word(0, 20), rapid.SampledFrom(needles))).Draw(t, "text"), "")
		var f finder
		var want []span
		for _, needle := range needles {
			f.add([]byte(needle))
			for at := range text {
				if strings.HasPrefix(text[at:], needle) {
					want = append(want, span{at, at + len(needle)})
				}
			}
		}
		sorted := func(spans []span) []span {
			return slices.SortedFunc(slices.Values(spans), func(a, b span) int { return cmp.Or(a.start-b.start, a.end-b.end) })
		}
		if got := f.find([]byte(text)); !slices.Equal(sorted(got), sorted(want)) {
			t.Fatalf("found %v, want %v", got, want)
		}
	})
}

func TestSecretsThatOverlapLeaveNoPart(t *testing.T) {
	var v Vault
	v.Learn("first-shared", time.Time{})
	v.Learn("shared-second", time.Time{})
	if got := v.Redact("<first-shared-second first-sharedfirst-shared>"); got != "<[secret] [secret][secret]>" {
		t.Error(got)
	}
}

func TestASecretIsFoundInsideOtherEncodings(t *testing.T) {
	var v Vault
	const key, lines = "sk-dummy-0123456789abcdef", "first line\nsecond line"
	v.Learn(key, time.Time{})
	v.Learn(lines, time.Time{})
	for _, before := range []string{"KEY=", "KEY =", "KEY = "} {
		if got := v.Redact(base64.StdEncoding.EncodeToString([]byte(before + key + "\nMORE=1"))); !strings.Contains(got, Redacted) {
			t.Errorf("after %q: %s", before, got)
		}
	}
	if got := string(v.RedactJSON([]byte(`{"text":"{\"key\":\"first line\\nsecond line\"}"}`))); strings.Contains(got, "line") {
		t.Error(got)
	}
}

func token() string {
	return "eyJhbGciOiJSUzI1NiJ9." + strings.Repeat("claims", 120) + "." + rand.Text() + rand.Text()
}

func TestOnlyExpiredValuesAreForgotten(t *testing.T) {
	var v Vault
	lasting, live, extended := token(), token(), token()
	past, future := time.Now().Add(-time.Hour), time.Now().Add(time.Hour)
	v.Learn(lasting, time.Time{})
	v.Learn(lasting, past)
	v.Learn(live, future)
	v.Learn(extended, past)
	v.Learn(extended, future)
	for range 1000 {
		v.Learn(token(), past)
	}
	if got := v.Redact(lasting + live + extended); got != strings.Repeat(Redacted, 3) || len(v.known) > 100 {
		t.Errorf("%d values are known, and they leave %.100s", len(v.known), got)
	}
}

func BenchmarkRedactAmongTokens(b *testing.B) {
	result := []byte(`{"text":"` + strings.Repeat("The order "+rand.Text()+" was sent to everyone on the list. ", 60) + `"}`)
	for _, people := range []int{1, 1000} {
		var v Vault
		for range people {
			v.Learn(token(), time.Now().Add(time.Hour))
		}
		b.Run(fmt.Sprint(people), func(b *testing.B) {
			b.SetBytes(int64(len(result)))
			for b.Loop() {
				v.RedactJSON(result)
			}
		})
	}
}
