// Package secret keeps credentials out of everything that is stored or shown.
// The config holds only a [Template]; a [Vault] resolves it at the moment of
// use, and from then on redacts the value wherever it turns up.
package secret

import (
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strings"
)

// Redacted stands where a secret was.
const Redacted = "[secret]"

// A Secret is a credential. It lives in a closure because fmt skips the methods
// of unexported fields, and would print a plain string.
type Secret struct{ reveal func() string }

// New wraps a credential.
func New(value string) Secret { return Secret{func() string { return value }} }

// Reveal is the one way to the value. The zero Secret is empty.
func (s Secret) Reveal() string {
	if s.reveal == nil {
		return ""
	}
	return s.reveal()
}

// Format prints a placeholder under every verb.
func (Secret) Format(f fmt.State, _ rune) { _, _ = io.WriteString(f, Redacted) }

// MarshalText encodes a placeholder.
func (Secret) MarshalText() ([]byte, error) { return []byte(Redacted), nil }

// A Template is text that may refer to values kept elsewhere: ${NAME},
// ${env:NAME}, ${NAME:-default} or ${file:PATH}. $${ is a literal ${.
type Template string

// A Reference is one ${…} in a template. Exactly one of Variable and File is set.
type Reference struct {
	Variable, File string
	Default        *string
}

var (
	referenceSyntax = regexp.MustCompile(`\$?\$\{[^}]*\}?`)
	variableSyntax  = regexp.MustCompile(`^\$\{(?:env:)?([A-Za-z_][A-Za-z0-9_]*)(:-[^}]*)?\}$`)
	credentialName  = regexp.MustCompile(`(?i)(^|[^a-z])(authorization|cookie|pat|pass)$|(key|token|secret|passw(or)?d|credentials?)$`)
)

// NamesCredential reports whether a variable, header or flag of this name usually holds a credential.
func NamesCredential(name string) bool { return credentialName.MatchString(name) }

// Expand replaces each reference by what value returns for it.
func (t Template) Expand(value func(Reference) (string, error)) (string, error) {
	if !strings.Contains(string(t), "${") {
		return string(t), nil
	}
	var errs []error
	text := referenceSyntax.ReplaceAllStringFunc(string(t), func(match string) string {
		if strings.HasPrefix(match, "$$") {
			return match[1:]
		}
		ref, err := parseReference(match)
		if err == nil {
			match, err = value(ref)
		}
		errs = append(errs, err)
		return match
	})
	return text, errors.Join(errs...)
}

func parseReference(text string) (Reference, error) {
	if path, ok := strings.CutPrefix(text, "${file:"); ok && len(path) > 1 && strings.HasSuffix(path, "}") {
		return Reference{File: strings.TrimSuffix(path, "}")}, nil
	}
	m := variableSyntax.FindStringSubmatch(text)
	if m == nil {
		return Reference{}, errors.New("malformed reference; write ${NAME}, ${NAME:-default} or ${file:PATH}, or $${ for a literal ${")
	}
	ref := Reference{Variable: m[1]}
	if fallback, ok := strings.CutPrefix(m[2], ":-"); ok {
		ref.Default = &fallback
	}
	return ref, nil
}

// References lists what the template refers to.
func (t Template) References() ([]Reference, error) {
	var refs []Reference
	_, err := t.Expand(func(r Reference) (string, error) {
		refs = append(refs, r)
		return "", nil
	})
	return refs, err
}

// public reports whether the reference is to a variable that says where and who
// the user is. Redacting those would mangle every path in a result.
func (r Reference) public() bool {
	return slices.Contains([]string{"HOME", "PWD", "PATH", "USER", "LOGNAME", "SHELL", "TMPDIR", "LANG", "TERM", "TZ"}, r.Variable) ||
		strings.HasPrefix(r.Variable, "XDG_")
}
