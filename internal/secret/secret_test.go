package secret

import (
	"fmt"
	"strings"
	"testing"
)

func TestReferences(t *testing.T) {
	t.Setenv("KEY", "dummy/value")
	var v Vault
	for template, want := range map[Template]string{"${KEY}": "dummy/value", "a ${env:KEY}": "a dummy/value", "${UNSET_ONE:-x}": "x", "$${KEY}": "${KEY}"} {
		if got, err := v.Resolve("", template); err != nil || got.Reveal() != want {
			t.Errorf("%s gave %q, %v", template, got.Reveal(), err)
		}
	}
	if _, err := v.Resolve("", "${UNSET_ONE}"); err == nil || !strings.Contains(err.Error(), "UNSET_ONE") {
		t.Errorf("an unset variable gave %v", err)
	}
	for raw, want := range map[string]string{
		`{"a":"x dummy\/valu\u0065","n":9007199254740995}`: `{"a":"x [secret]","n":9007199254740995}`,
		`["?k=dummy%2Fvalue", "\u00e9"]`:                   `["?k=[secret]", "\u00e9"]`,
		`not JSON: dummy/value`:                            `not JSON: [secret]`,
	} {
		if got := string(v.RedactJSON([]byte(raw))); got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
	holder := struct{ s Secret }{New("dummy/value")}
	if text := fmt.Sprintf("%v %#v %s", holder, holder, holder.s); strings.Contains(text, "dummy") {
		t.Errorf("a secret was printed: %s", text)
	}
}
