package secret

import (
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// fileLifetime is how soon a rotated secret file takes effect.
const fileLifetime = time.Second

// A Vault resolves templates and redacts every value that it has seen. The zero
// Vault is ready to use, by any number of goroutines.
type Vault struct {
	redactor

	mu       sync.Mutex // guards resolved
	resolved map[[2]string]resolution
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
		if password, _ := u.User.Password(); password != "" {
			v.Learn(password, time.Time{})
			v.Learn(u.User.Username()+":"+password, time.Time{}) // as Basic authentication sends it
		}
	}
	return value, nil
}
