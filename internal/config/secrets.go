package config

import (
	"reflect"
	"strings"

	"github.com/writ/writ/internal/secret"
)

// Templates calls visit for every template that may refer to a secret: all but
// an agent's own env. wholly says that the value is a credential by its place or name.
func (c *Config) Templates(visit func(key Key, t secret.Template, wholly bool)) {
	var walk func(v reflect.Value, key Key, name string)
	walk = func(v reflect.Value, key Key, name string) {
		switch t := v.Type(); {
		case v.IsZero():
		case t == reflect.TypeFor[Agent]():
			walk(v.FieldByName("Hosts"), key.At("hosts"), "")
		case t == reflect.TypeFor[Password]():
			visit(key, secret.Template(v.String()), true)
		case t == reflect.TypeFor[secret.Template]():
			visit(key, secret.Template(v.String()), secret.NamesCredential(name))
		case t.Kind() == reflect.Pointer:
			walk(v.Elem(), key, name)
		case t.Kind() == reflect.Struct:
			for _, f := range Fields(t) {
				walk(v.FieldByIndex(f.Index), key.At(f.Name), "")
			}
		case t.Kind() == reflect.Map:
			for k, item := range v.Seq2() {
				walk(item, key.At(k.String()), k.String())
			}
		case t.Kind() == reflect.Slice && t.Elem().Kind() != reflect.Uint8:
			for i := range v.Len() {
				walk(v.Index(i), key.At(i), "")
			}
		}
	}
	walk(reflect.ValueOf(c), "", "")
}

// SecretFiles lists the files that the config refers to for secrets.
func (c *Config) SecretFiles() []string {
	var files []string
	c.Templates(func(_ Key, t secret.Template, _ bool) {
		refs, _ := t.References() // a malformed template does not load
		for _, ref := range refs {
			if ref.File != "" {
				files = append(files, ref.Path(c.Dir()))
			}
		}
	})
	return files
}

// Resolve has the vault resolve every reference, so that it knows each secret
// before anything can leak one. It returns those that do not resolve here.
func (c *Config) Resolve(vault *secret.Vault) Problems {
	r := &Report{Config: c}
	c.Templates(func(key Key, t secret.Template, _ bool) {
		if _, err := vault.Resolve(c.Dir(), t); err != nil {
			r.Add(key, "%v", err)
		}
	})
	return r.Problems
}

func (c *Config) checkSecrets(r *Report) {
	used := map[secret.Reference]Key{}
	c.Templates(func(key Key, t secret.Template, wholly bool) {
		refs, err := t.References()
		switch {
		case err != nil:
			r.Add(key, "%v", err)
		case len(refs) == 0 && (wholly || hasPassword(string(t))):
			r.Add(key, "this file is stored and agents can read it, so it must hold no secret; write ${NAME} or ${file:PATH} here")
		}
		for _, ref := range refs {
			if wholly {
				used[secret.Reference{Variable: ref.Variable, File: ref.File}] = key
			}
		}
	})
	for name, agent := range c.Agents {
		for variable, t := range agent.Env {
			key := Key("agents").At(name, "env", variable)
			refs, err := t.References()
			if err != nil {
				r.Add(key, "%v", err)
			}
			for _, ref := range refs {
				if where, ok := used[secret.Reference{Variable: ref.Variable, File: ref.File}]; ok {
					r.Add(key, "this would hand the agent the credential of %s; remove it, since the doors inject it", where)
				}
			}
		}
	}
}

// hasPassword reports whether text holds a URL of the form scheme://user:password@host.
func hasPassword(text string) bool {
	_, rest, _ := strings.Cut(text, "://")
	authority, _, _ := strings.Cut(rest, "/")
	user, _, ok := strings.Cut(authority, "@")
	return ok && strings.Contains(user, ":")
}
