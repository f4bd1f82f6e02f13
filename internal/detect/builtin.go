package detect

import (
	"slices"
	"strings"
)

// groups are names for several kinds at once.
var groups = map[string][]string{
	"credentials": {"api_key", "private_key", "jwt"},
	"personal":    {"email", "phone", "card", "national_id"},
}

// Names lists the groups and the kinds that are built in.
func Names() []string {
	return slices.Concat([]string{"credentials", "personal"}, groups["credentials"], groups["personal"])
}

// Named returns the detectors of a kind or a group.
func Named(name string) []*Detector {
	return slices.DeleteFunc(slices.Clone(builtin), func(d *Detector) bool { return d.Kind != name && !slices.Contains(groups[name], d.Kind) })
}

var builtin = []*Detector{
	{"api_key", []shape{
		token("sk-", `[A-Za-z0-9_-]{20,}`), // OpenAI, Anthropic and others
		token("sk_", `(?:live|test)_[A-Za-z0-9]{16,}`),
		token("rk_", `(?:live|test)_[A-Za-z0-9]{16,}`),
		token("AKIA", `[A-Z0-9]{16}`),
		token("ASIA", `[A-Z0-9]{16}`),
		token("gh", `[pousr]_[A-Za-z0-9]{30,}`),
		token("github_pat_", `[A-Za-z0-9_]{30,}`),
		token("glpat-", `[A-Za-z0-9_-]{20,}`),
		token("xox", `[abeprs]-[A-Za-z0-9-]{10,}`),
		token("AIza", `[A-Za-z0-9_-]{35}`),
		token("hf_", `[A-Za-z0-9]{30,}`),
		token("npm_", `[A-Za-z0-9]{36}`),
		token("pypi-", `AgE[A-Za-z0-9_-]{40,}`),
		token("writ_run_", `r-[0-9a-f]{16}_[A-Za-z0-9_-]{16,}`),
	}},
	// A key that has been cut off before its last line is masked to the end of the text.
	{"private_key", []shape{{hint: containing("PRIVATE KEY"),
		pattern: lazily(`-----BEGIN[A-Z0-9 ]* PRIVATE KEY(?: BLOCK)?-----(?s:.*?)(?:-----END[A-Z0-9 ]* PRIVATE KEY(?: BLOCK)?-----|\z)`)}}},
	{"jwt", []shape{token("eyJ", `[A-Za-z0-9_-]{8,}\.eyJ[A-Za-z0-9_-]{8,}\.[A-Za-z0-9_-]{8,}`)}},
	{"email", []shape{{hint: containing("@"), confirm: notAFile, pattern: lazily(`[\pL\pN._%+-]+@[\pL\pN-]+(?:\.[\pL\pN-]+)*\.\pL{2,}`)}}},
	{"phone", []shape{
		{hint: hasDigits(8), whole: true, confirm: phone, pattern: lazily(`\+[1-9](?:[ .-]?\(\d{1,4}\))?(?:[ .-]?\(?\d\)?){7,14}`)},
		{hint: hasDigits(10), whole: true, pattern: lazily(`(?:1[ .-])?(?:\([2-9]\d\d\) ?|[2-9]\d\d[.-])\d{3}[.-]\d{4}`)},
	}},
	{"card", []shape{{hint: hasDigits(13), whole: true, confirm: card,
		pattern: lazily(`\d{13,19}|[2-6]\d{3}[ -]\d{4}[ -]\d{4}[ -]\d{4}|3\d{3}[ -]\d{6}[ -]\d{4,5}`)}}},
	{"national_id", []shape{
		{hint: hasDigits(9), whole: true, confirm: socialSecurity, pattern: lazily(`\d{3}-\d\d-\d{4}`)},
		{hint: hasDigits(6), whole: true, pattern: lazily(`[A-CEGHJ-PR-TW-Z][A-CEGHJ-NPR-TW-Z] ?\d\d ?\d\d ?\d\d ?[A-D]`)}, // UK
		{hint: hasDigits(17), whole: true, confirm: residentID, pattern: lazily(`[1-8]\d{5}(?:19|20)\d\d[01]\d[0-3]\d{4}[\dXx]`)},
	}},
}

// token is a credential with a fixed prefix. Names such as sk-learn-style-estimators are not random enough to be one.
func token(prefix, rest string) shape {
	random := func(match string) int {
		if !strings.ContainsFunc(match[min(len(match), len(prefix)):], func(r rune) bool { return r < 'a' && r != '-' && r != '_' }) {
			return 0
		}
		return len(match)
	}
	return shape{hint: containing(prefix), pattern: lazily(prefix + rest), confirm: random, whole: true}
}

func containing(part string) func(string) bool {
	return func(text string) bool { return strings.Contains(text, part) }
}

// hasDigits is true of a text with n digits close together.
func hasDigits(n int) func(string) bool {
	return func(text string) bool {
		run, last := 0, 0
		for i := range len(text) {
			if !isDigit(text[i]) {
				continue
			}
			if i-last > 3 {
				run = 0
			}
			if run, last = run+1, i; run >= n {
				return true
			}
		}
		return false
	}
}

func digits(text string) []byte {
	return slices.DeleteFunc([]byte(text), func(c byte) bool { return !isDigit(c) })
}

// notAFile turns down names such as icon@2x.png.
func notAFile(match string) int {
	if slices.Contains([]string{"png", "jpg", "jpeg", "gif", "svg", "webp", "js", "css"}, match[strings.LastIndexByte(match, '.')+1:]) {
		return 0
	}
	return len(match)
}

// phone leaves out a bracket that closes around the number.
func phone(match string) int { return len(strings.TrimRight(match, ")")) }

// card wants an issuer's prefix and length, and Luhn's check digit.
func card(match string) int {
	number, sum := digits(match), 0
	for i, c := range number {
		digit := int(c - '0')
		if (len(number)-i)%2 == 0 {
			digit = digit*2%10 + digit/5
		}
		sum += digit
	}
	prefix, n := string(number[:2]), len(number)
	issued := n == 16 && (prefix >= "22" && prefix <= "27" || prefix == "35" || prefix >= "40" && prefix <= "65") ||
		n == 15 && (prefix == "34" || prefix == "37") || n == 14 && (prefix == "30" || prefix == "36" || prefix == "38") || n == 19 && prefix == "62"
	if !issued || sum%10 != 0 {
		return 0
	}
	return len(match)
}

// socialSecurity turns down the US numbers that are never given out.
func socialSecurity(match string) int {
	if area := match[:3]; area == "000" || area == "666" || match[4:6] == "00" || match[7:] == "0000" {
		return 0
	}
	return len(match)
}

// residentID checks a Chinese resident identity number by ISO 7064 MOD 11-2.
func residentID(match string) int {
	sum := 0
	for _, c := range strings.ToUpper(match) {
		sum = (sum*2 + min(int(c-'0'), 10)) % 11
	}
	if sum != 1 {
		return 0
	}
	return len(match)
}
