package setup

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/writ/writ/internal/detect"
	"github.com/writ/writ/internal/secret"
)

var (
	secretName = regexp.MustCompile(`(?i)secret|passw|webhook|(^|[^a-z])(auth|dsn|pwd|sig|signature|key|token|bearer|session)([^a-z]|$)`)
	// labelled is NAME=VALUE, --flag=VALUE or "Header: VALUE".
	labelled = regexp.MustCompile(`^([\w-]+)(=|: +|:\b)((?s).+)$`)
	scheme   = regexp.MustCompile(`^(?i)(bearer|basic|token) +`)
	// urlPart is a password, a value in the query, or a segment of the path.
	urlPart = regexp.MustCompile(`^(\w[\w+.:-]*://[^/:@]*:)([^/]+)(@)|([?&;][\w-]+=)([^&;#]+)|(/)([\w-]{20,})`)
	word    = regexp.MustCompile(`[A-Za-z0-9+]{20,}|[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}`)
)

func namesSecret(name string) bool {
	return secret.NamesCredential(name) || secretName.MatchString(name)
}

// looksSecret reports whether text holds a known kind of key, or a long word of letters and digits.
func looksSecret(text string) bool {
	for _, w := range word.FindAllString(text, -1) {
		if strings.ContainsAny(w, "0123456789") {
			return true
		}
	}
	return detect.Mask(text, detect.Named("credentials"), func(string) {}) != text || strings.Contains(strings.ToLower(text), "password=")
}

// scrub returns text with each secret in it moved to a file. name is the variable,
// header or flag that it is the value of. When in doubt, it is taken for a secret.
func (d *Draft) scrub(file, name, text string) secret.Template {
	hide := func(value string) string {
		return reference.ReplaceAllStringFunc(value, func(match string) string {
			if _, fallback, ok := strings.Cut(strings.TrimSuffix(match, "}"), ":-"); ok && fallback != "" {
				return d.keep(file, fallback)
			}
			return match
		})
	}
	outside := reference.ReplaceAllString(text, "")
	prefix := scheme.FindString(text)
	switch label := labelled.FindStringSubmatch(text); {
	case outside != text && !looksSecret(outside) && !strings.Contains(outside, "://"):
		if namesSecret(name) || looksSecret(text) {
			text = hide(text)
		}
	case text == "" && secret.NamesCredential(name):
		text = d.keep(file, "") // the config takes only a reference here
	case secret.NamesCredential(name) && outside == text:
		text = prefix + d.keep(file, text[len(prefix):])
	case filepath.IsAbs(text) && exists(text), strings.HasPrefix(text, "-") && label == nil:
	case label != nil && !strings.HasPrefix(label[3], "//") && !strings.Contains(label[3], ";") && (namesSecret(label[1]) || strings.Contains(label[3], "://")):
		text = label[1] + label[2] + string(d.scrub(file, label[1], label[3]))
	case strings.Contains(text, "://") && !strings.ContainsAny(text, " {") && !strings.Contains(strings.ToLower(name), "webhook"), outside != text && strings.Contains(text, "://"):
		text = d.scrubURL(file, text)
	case text != "" && outside == text && (namesSecret(name) && len(text) > len("false") || prefix != "" || looksSecret(text) || strings.Contains(text, "://")):
		text = prefix + d.keep(file, text[len(prefix):])
	case outside != text:
		text = word.ReplaceAllStringFunc(text, func(w string) string { return d.keep(file, w) })
	}
	return secret.Template(text)
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

func (d *Draft) scrubURL(file, text string) string {
	if host, _, ok := strings.Cut(text, "@"); ok && strings.Count(host, "/") == 2 && strings.Count(host, ":") == 1 && looksSecret(host) && !strings.Contains(text, "${") {
		return d.keep(file, text) // a token in place of the user's name
	}
	return urlPart.ReplaceAllStringFunc(text, func(match string) string {
		m := urlPart.FindStringSubmatch(match)
		before, value, after := m[1]+m[4]+m[6], m[2]+m[5]+m[7], m[3]
		if strings.Contains(value, "${") || m[1] == "" && !looksSecret(value) && !namesSecret(strings.Trim(m[4], "?&;=")) {
			return match
		}
		return before + d.keep(file, value) + after
	})
}

// keep sets a secret aside for a file in the state folder, and returns the reference to it.
func (d *Draft) keep(name, value string) string {
	path := filepath.Join(d.stateDir, "secrets", unsafeInName.ReplaceAllString(name, "-"))
	for old, taken := d.secrets[path]; taken && old != value; old, taken = d.secrets[path] {
		path += "-"
	}
	d.secrets[path] = value
	return "${file:" + path + "}"
}

func (d *Draft) writeSecrets() error {
	for path, value := range d.secrets {
		if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
			return err
		}
		_ = os.Remove(path) // an old file would keep its mode
		if err := os.WriteFile(path, []byte(value+"\n"), 0o600); err != nil {
			return err
		}
	}
	return nil
}
