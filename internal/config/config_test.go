package config

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"
)

const sample = `version: 1
roles: {客服: [dana]}
models:
  fast: {api: openai, url: "https://api.example.com/v1", key: "${env:KEY}", price: {input: 2e-6}}
agents:
  a: &base
    models: [fast]
    scene: {mode: off}
    limits: {time: 8h, usd: 0.10}
  b: {<<: *base, autonomy: shadow}
`

func loadText(dir, text string) (*Config, error) {
	path := filepath.Join(dir, "writ.yaml")
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		return nil, err
	}
	return Load(path)
}

func TestEveryWayOfSavingSaysTheSame(t *testing.T) {
	dir := t.TempDir()
	clean, err := loadText(dir, sample)
	if err != nil {
		t.Fatal(err)
	}
	if b := clean.Agents["b"]; b.Scene["mode"] != "off" || b.Autonomy != "shadow" || clean.Models["fast"].Price.Input.String() != "0.000002" {
		t.Errorf("misread: %+v", clean)
	}
	utf16, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(sample)
	for name, text := range map[string]string{
		"BOM": "\ufeff" + sample, "CRLF": strings.ReplaceAll(sample, "\n", "\r\n"), "UTF-16": utf16,
		"comments": "# 说明\n---\n" + strings.ReplaceAll(sample, "\n", " # note\n") + "---\n", "no last newline": strings.TrimSpace(sample),
	} {
		if c, err := loadText(dir, text); err != nil || !c.SaysSame(clean) {
			t.Errorf("%s: %v", name, err)
		}
	}
}

func TestBadFilesNameTheCause(t *testing.T) {
	bomb := "version: 1\ntools: {t: {schema: {a0: &a0 [x, x]"
	for i := range 40 {
		bomb += fmt.Sprintf(", a%d: &a%[1]d [*a%d, *a%[2]d]", i+1, i)
	}
	for text, want := range map[string]string{
		"":                                       "is empty",
		"version: 1\nversion: 1":                 `:2: "version" is given twice`,
		"version: 1\nagents:\n\ta: {}":           ":3: not valid YAML: line 3 is indented with a tab",
		"version: 1\nagents:\u00a0{}\nrules: []": "line 2 has a no-break",
		"version: 1\n---\nrules: []":             "second YAML document",
		"version: 1\nrules:\n- name: r\n  effect: deny\n  when: !has(args.x) && true": "quotes",
		bomb + "}}}": "expands too far",
	} {
		if _, err := loadText(t.TempDir(), text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.60q: got %v, want %s", text, err, want)
		}
	}
}

func FuzzLoad(f *testing.F) {
	f.Add(sample)
	f.Add("version: 1\nrules: &a [*a]\ntools: {t: {schema: &s {a: *s}}}")
	dir := f.TempDir()
	f.Fuzz(func(t *testing.T, text string) {
		if c, err := loadText(dir, text); err == nil && !c.SaysSame(c) {
			t.Fatal("a config differs from itself")
		}
	})
}

func FuzzGlob(f *testing.F) {
	f.Add("a*b*c", "abbc")
	f.Add("a*a", "a")
	f.Fuzz(func(t *testing.T, pattern, name string) {
		oracle, err := regexp.Compile(`(?s)^` + strings.ReplaceAll(regexp.QuoteMeta(pattern), `\*`, `.*`) + `$`)
		if err == nil && name == strings.ToValidUTF8(name, "") && Glob(pattern, name) != oracle.MatchString(name) {
			t.Fatalf("Glob(%q, %q) = %v", pattern, name, Glob(pattern, name))
		}
	})
}
