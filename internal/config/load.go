package config

import (
	"bytes"
	"cmp"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"time"

	"github.com/writ/writ/internal/action"
	"github.com/writ/writ/internal/rawjson"
	"github.com/writ/writ/internal/secret"
)

// Load reads a config file and its contracts. The error is of type [Problems].
// Beside it comes as much of the config as could be read, or nil, so that the
// caller can look for further problems.
func Load(path string) (*Config, error) {
	if _, err := os.Stat(path); errors.Is(err, fs.ErrNotExist) {
		return nil, Problems{{Position{File: path}, "no such file; run `writ init` to write one, or name it with --config"}}
	}
	c := &Config{positions: map[string]Position{}}
	d := &decoder{file: path, positions: c.positions}
	root := d.read()
	if root == nil {
		return nil, d.problems
	}
	d.decode(root, reflect.ValueOf(c).Elem(), "")
	c.Path = RealPath(path)
	report := &Report{Config: c, Problems: d.problems}
	c.loadContracts(report, filepath.Dir(path))
	c.fillDefaults()
	c.check(report)
	return c, report.Problems.Err()
}

// RealPath returns the one name by which a config file is known: absolute, and
// with the links in its folder's path resolved.
func RealPath(path string) string {
	path, _ = filepath.Abs(path) // without a working folder, the read has already failed
	if dir, err := filepath.EvalSymlinks(filepath.Dir(path)); err == nil {
		return filepath.Join(dir, filepath.Base(path))
	}
	return path
}

// Dir returns the folder at which relative paths start.
func (c *Config) Dir() string { return filepath.Dir(c.Path) }

// Abs resolves a path from the file.
func (c *Config) Abs(path string) string { return secret.Reference{File: path}.Path(c.Dir()) }

func (c *Config) loadContracts(report *Report, shownDir string) {
	var files []string
	for i, pattern := range c.ContractFiles {
		matches, err := filepath.Glob(c.Abs(pattern))
		if err != nil || len(matches) == 0 {
			report.Add(Key("contracts").At(i), "no file matches %q", pattern)
		}
		files = append(files, matches...)
	}
	slices.Sort(files)
	for _, file := range slices.Compact(files) {
		if inside, ok := strings.CutPrefix(file, c.Dir()+"/"); ok {
			file = filepath.Join(shownDir, inside)
		}
		var contract Contract
		d := &decoder{file: file, positions: map[string]Position{}}
		if root := d.read(); root != nil {
			d.decode(root, reflect.ValueOf(&contract).Elem(), "")
		}
		report.Problems = append(report.Problems, d.problems...)
		if contract.ActionType == "" {
			continue
		}
		key := ContractKey(contract.ActionType)
		if first, taken := c.positions[string(key)]; taken {
			report.Add(key, "%s is a second contract for this tool, beside %s; keep one", file, first.File)
			continue
		}
		for inner, at := range d.positions {
			c.positions[strings.TrimSuffix(string(key.At(inner)), ".")] = at
		}
		if c.Contracts == nil {
			c.Contracts = map[string]Contract{}
		}
		c.Contracts[contract.ActionType] = contract
	}
}

// ContractKey is the key under which a contract's problems are reported.
func ContractKey(tool string) Key { return Key("contract " + tool) }

func (c *Config) fillDefaults() {
	c.URL = strings.TrimRight(c.URL, "/")
	c.Workspace = filepath.Clean(c.Abs(c.Workspace))
	c.Flow = cmp.Or(c.Flow, Ask)
	c.Approvals.Hold = cmp.Or(c.Approvals.Hold, new(Duration(25*time.Second)))
	c.Approvals.Cooldown = cmp.Or(c.Approvals.Cooldown, new(Duration(5*time.Minute)))
	c.Approvals.Expires = cmp.Or(c.Approvals.Expires, Duration(24*time.Hour))
	c.Evidence.Retention = cmp.Or(c.Evidence.Retention, Duration(90*24*time.Hour))
	for name, s := range c.Servers {
		s.Trust = cmp.Or(s.Trust, ThirdParty)
		s.Timeout = cmp.Or(s.Timeout, s.Trust.timeout())
		c.Servers[name] = s
	}
	for name, a := range c.Agents {
		a.Autonomy = cmp.Or(a.Autonomy, action.Limited)
		a.Limits.fillDefaults()
		for i := range a.Files {
			a.Files[i].Mode = cmp.Or(a.Files[i].Mode, Allow)
		}
		for i := range a.Exec {
			a.Exec[i].Mode = cmp.Or(a.Exec[i].Mode, Allow)
			a.Exec[i].Risk = cmp.Or(a.Exec[i].Risk, action.Write)
		}
		c.Agents[name] = a
	}
	for name, w := range c.Workflows {
		w.Limits.fillDefaults()
		for i, step := range w.Steps {
			if step.Tries == 0 && step.OnFailure != "" {
				w.Steps[i].Tries = 2
			}
			w.Steps[i].Tries = max(w.Steps[i].Tries, 1)
		}
		c.Workflows[name] = w
	}
	for i := range c.Limits {
		c.Limits[i].Per = cmp.Or(c.Limits[i].Per, "run")
	}
	for i := range c.Hooks {
		c.Hooks[i].On = cmp.Or(c.Hooks[i].On, Before)
		c.Hooks[i].Timeout = cmp.Or(c.Hooks[i].Timeout, Duration(5*time.Second))
	}
}

func (l *RunLimits) fillDefaults() {
	l.Time = cmp.Or(l.Time, Duration(24*time.Hour))
	l.Approvals = cmp.Or(l.Approvals, 100)
	l.Refusals = cmp.Or(l.Refusals, 10_000)
	l.Depth = cmp.Or(l.Depth, 3)
	l.Children = cmp.Or(l.Children, 100)
	l.Parallel = cmp.Or(l.Parallel, 8)
}

// Validate checks a config that came as JSON, and not through [Load].
func (c *Config) Validate() error {
	switch {
	case c == nil:
		return errors.New("there is no config")
	case c.positions != nil:
		return nil
	}
	r := &Report{Config: c}
	checkEnums(r, reflect.ValueOf(c), "")
	c.fillDefaults()
	c.check(r)
	return r.Problems.Err()
}

func checkEnums(r *Report, v reflect.Value, key Key) {
	switch v.Kind() {
	case reflect.String:
		if enum, ok := v.Interface().(Enum); ok {
			r.Exact(key, "value", enum.Values(), v.String())
		}
	case reflect.Pointer:
		checkEnums(r, v.Elem(), key)
	case reflect.Struct:
		for _, f := range Fields(v.Type()) {
			checkEnums(r, v.FieldByIndex(f.Index), key.At(f.Name))
		}
	case reflect.Map, reflect.Slice:
		for k, item := range v.Seq2() {
			checkEnums(r, item, key.At(k))
		}
	default:
	}
}

// SaysSame reports whether two files mean the same, however they are saved.
func (c *Config) SaysSame(o *Config) bool { return bytes.Equal(rawjson.Marshal(c), rawjson.Marshal(o)) }
