package secret

import (
	"bytes"
	"cmp"
	"encoding/base64"
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/writ/writ/internal/rawjson"
)

const (
	// minLength keeps values such as "1" or "true" from being redacted out of every result.
	minLength = 6
	// fileLifetime is how soon a rotated secret file takes effect.
	fileLifetime = time.Second
)

// A Vault resolves templates and redacts every value that it has seen. The zero
// Vault is ready to use, by any number of goroutines.
type Vault struct {
	mu       sync.Mutex           // guards the maps
	known    map[string]time.Time // value → when it may be forgotten; zero for never
	resolved map[[2]string]resolution
	forms    atomic.Pointer[[][]byte] // every spelling of every known value, longest first
}

type resolution struct {
	value Secret
	at    time.Time
}

// Resolve expands a template. Relative file references start at dir.
func (v *Vault) Resolve(dir string, t Template) (Secret, error) {
	key := [2]string{dir, string(t)}
	v.mu.Lock()
	r, ok := v.resolved[key]
	v.mu.Unlock()
	if ok && time.Since(r.at) < fileLifetime {
		return r.value, nil
	}
	text, err := t.Expand(func(ref Reference) (string, error) { return v.lookup(dir, ref) })
	if err != nil {
		return Secret{}, err
	}
	v.mu.Lock()
	defer v.mu.Unlock()
	if v.resolved == nil {
		v.resolved = map[[2]string]resolution{}
	}
	v.resolved[key] = resolution{New(text), time.Now()}
	return New(text), nil
}

// Path returns the file that a file reference names.
func (r Reference) Path(dir string) string {
	if rest, ok := strings.CutPrefix(r.File, "~/"); ok {
		home, _ := os.UserHomeDir() // without a home, the read fails and names the path
		return filepath.Join(home, rest)
	}
	if filepath.IsAbs(r.File) {
		return r.File
	}
	return filepath.Join(dir, r.File)
}

func (v *Vault) lookup(dir string, ref Reference) (string, error) {
	value, set := os.LookupEnv(ref.Variable)
	switch {
	case ref.File != "":
		data, err := os.ReadFile(ref.Path(dir))
		if err == nil {
			data, _, err = transform.Bytes(unicode.BOMOverride(transform.Nop), data)
		}
		if err != nil {
			return "", fmt.Errorf("reading a secret: %w", err)
		}
		value = strings.TrimSpace(string(data))
	case value == "" && ref.Default != nil:
		return *ref.Default, nil
	case !set:
		return "", fmt.Errorf("the variable %s is not set; export it where writ runs, or use ${file:PATH}", ref.Variable)
	}
	if !ref.public() {
		v.Learn(value, time.Time{})
	}
	if u, err := url.Parse(value); err == nil {
		password, _ := u.User.Password()
		v.Learn(password, time.Time{})
	}
	return value, nil
}

// Learn makes a value redacted until the given time, or for good if that is zero.
func (v *Vault) Learn(value string, until time.Time) {
	v.mu.Lock()
	defer v.mu.Unlock()
	if old, ok := v.known[value]; len(value) < minLength || ok && (old.IsZero() || !until.IsZero() && !until.After(old)) {
		return
	}
	if v.known == nil {
		v.known = map[string]time.Time{}
	}
	v.known[value] = until
	var forms [][]byte
	for value, until := range v.known {
		if !until.IsZero() && time.Now().After(until) {
			delete(v.known, value)
			continue
		}
		quoted := rawjson.Quote(value)
		forms = append(forms, []byte(value), quoted[1:len(quoted)-1], []byte(url.QueryEscape(value)),
			base64.RawStdEncoding.AppendEncode(nil, []byte(value)))
	}
	slices.SortFunc(forms, func(a, b []byte) int { return cmp.Or(len(b)-len(a), bytes.Compare(a, b)) })
	forms = slices.CompactFunc(forms, bytes.Equal)
	v.forms.Store(&forms)
}

func (v *Vault) spellings() [][]byte {
	if forms := v.forms.Load(); forms != nil {
		return *forms
	}
	return nil
}

// Redact replaces every known secret in text.
func (v *Vault) Redact(text string) string {
	for _, form := range v.spellings() {
		if len(form) <= len(text) {
			text = strings.ReplaceAll(text, string(form), Redacted)
		}
	}
	return text
}

// RedactJSON replaces every known secret in a JSON value, however it is escaped,
// and returns raw itself if there is none. Anything but JSON is redacted as text.
func (v *Vault) RedactJSON(raw []byte) []byte {
	forms := v.spellings()
	found := func(form []byte) bool { return bytes.Contains(raw, form) }
	if len(forms) == 0 || !slices.ContainsFunc(forms, found) && !found([]byte(`\u`)) && !found([]byte(`\/`)) {
		return raw
	}
	clean, err := rawjson.Rewrite(raw, func(_, text string) string { return v.Redact(text) })
	if err != nil {
		return []byte(v.Redact(string(raw)))
	}
	return clean
}
