package detect

import (
	"slices"
	"strings"
	"testing"
)

func maskAll(text string) string {
	return Mask(text, slices.Concat(Named("credentials"), Named("personal")), func(string) {})
}

func TestFindsEachKind(t *testing.T) {
	// The keys are made up, and assembled here so that no scanner takes them for real ones.
	random := strings.Repeat("aB3", 12)
	for kind, values := range map[string][]string{
		"api_key":     {"sk-" + random, "sk-ant-api03-" + random, "ghp_" + random, "AKIA" + strings.Repeat("A7", 8), "xoxb-1-" + random},
		"private_key": {"-----BEGIN RSA PRIVATE" + " KEY-----\nMIIE\n-----END RSA PRIVATE KEY-----"},
		"jwt":         {"eyJ" + random + ".eyJ" + random + "." + random},
		"email":       {"ada.l+x@mail.example.co.uk", "zoë@exämple.de"},
		"phone":       {"+44 20 7946 0958", "+1 (415) 555-0132", "(415) 555-0132", "415-555-0132", "1-800-555-0199", "+8613800138000"},
		"card":        {"4111111111111111", "4111 1111 1111 1111", "5555-5555-5555-4444", "3782 822463 10005"},
		"national_id": {"078-05-1120", "AB 12 34 56 C", "11010519491231002X"},
	} {
		for _, value := range values {
			for _, frame := range []string{"_", "see _.", "(_)", `{\"v\":\"a\n_\n\"}`, "é_, 12"} {
				if kind == "email" && frame[0] > 0x7f {
					continue
				}
				if got, want := maskAll(strings.Replace(frame, "_", value, 1)), strings.Replace(frame, "_", "[masked:"+kind+"]", 1); got != want {
					t.Errorf("%q gave %q, not %q", value, got, want)
				}
			}
		}
	}
}

func TestLeavesOrdinaryTextAlone(t *testing.T) {
	for _, text := range []string{
		"123e4567-e89b-12d3-a456-426614174000", "41111111-1111-1111-1111-411111111111", "9fceb02d0ae598e95dc970b74767f19372d61af8",
		"https://example.com/a/very/long/path/with-many-segments?page=1234567890&utm_source=news", "2027-01-02T19:00:11+01:00", "2027-01-02 19:00:11.123456789",
		"1700000000000", "9007199254740995", "4111111111111112", "0.4111111111111111", "192.168.100.200", "v1.20.300-4000", "000-12-3456",
		"task-management-for-everyone-2027", "sk-learn-style-estimators-and-more", "icon@2x.png", "@scope/package@1.2.3",
	} {
		if got := maskAll(text); got != text {
			t.Errorf("%q gave %q", text, got)
		}
	}
}

func TestAMaskHidesNoValue(t *testing.T) {
	if got := maskAll("[masked:4111111111111111]"); strings.Contains(got, "4111") {
		t.Error(got)
	}
}

// An approved call is filtered again, and must come out the same.
func FuzzMaskingTwiceChangesNothing(f *testing.F) {
	own, _ := Pattern("own", `ask\w*`)
	detectors := append(slices.Clone(builtin), own)
	f.Add("ask ada@example.com, +44 20 7946 0958 or [masked:email]")
	f.Add("a@b.co4111111111111111")
	f.Fuzz(func(t *testing.T, text string) {
		once := Mask(text, detectors, func(string) {})
		if twice := Mask(once, detectors, func(string) {}); twice != once {
			t.Errorf("%q, then %q", once, twice)
		}
	})
}

func BenchmarkMask(b *testing.B) {
	text := strings.Repeat("On 2027-01-02 ada@example.com paid 12.50 for order 1234567890, as the quick brown fox had said. ", 10000)
	b.SetBytes(int64(len(text)))
	for b.Loop() {
		maskAll(text)
	}
}
