package test

import (
	"encoding"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	"github.com/go-json-experiment/json/jsontext"
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/writ/writ/internal/action"
	"github.com/writ/writ/internal/cli"
	"github.com/writ/writ/internal/config"
	"github.com/writ/writ/internal/testbed"
)

var update = flag.Bool("update", false, "rewrite the files that TestReferences checks")

// The references are made from the types and commands themselves.
func TestReferences(t *testing.T) {
	for name, want := range map[string]string{
		"writ.schema.json": testbed.New(t, "").Run("schema"), "docs/config.md": configReference(t), "docs/commands.md": commandReference(),
	} {
		path := filepath.Join(testbed.Root(), name)
		if got, _ := os.ReadFile(path); string(got) != want && (!*update || os.WriteFile(path, []byte(want), 0o644) != nil) {
			t.Errorf("%s is out of date; run go test ./test -run TestReferences -update", name)
		}
	}
}

var cell = strings.NewReplacer("|", `\|`, "*", `\*`, "<", `\<`, "$", `\$`)

const configIntroduction = `# Config

Every key of ` + "`writ.yaml`" + `, and of a [contract](contracts.md). ` + "`writ schema`" + ` prints the same as a JSON Schema for editors,
and [writ.schema.json](../writ.schema.json) is a copy.

Relative paths start at the file. A list of one item needs no brackets. A duration is written like ` + "`90s`, `4h` or `30d`" + `,
and a size like ` + "`512MiB`. A secret is a reference: `${NAME}`, `${NAME:-default}` or `${file:PATH}`" + `. A file may have 4 MiB.
`

// A keyTable writes one table for each type, under the first key that has it.
type keyTable struct {
	t        *testing.T
	text     strings.Builder
	headings map[reflect.Type]string
}

func configReference(t *testing.T) string {
	k := &keyTable{t: t, headings: map[reflect.Type]string{}}
	k.section("Top level", "", reflect.TypeFor[config.Config]())
	k.section("contract", "contract.", reflect.TypeFor[config.Contract]())
	return configIntroduction + k.text.String()
}

func (k *keyTable) section(heading, prefix string, t reflect.Type) {
	var later []func()
	fmt.Fprintf(&k.text, "\n## %s\n\n| Key | Value | Meaning |\n|---|---|---|\n", heading)
	for _, f := range config.Fields(t) {
		if f.Doc == "" {
			k.t.Errorf("%s%s has no doc tag", prefix, f.Name)
		}
		value := k.describe(f.Type, prefix+f.Name, &later)
		if f.Required {
			value += ", required"
		}
		if f.Short {
			f.Doc += " A plain string sets only this."
		}
		fmt.Fprintf(&k.text, "| `%s` | %s | %s |\n", f.Name, value, cell.Replace(f.Doc))
	}
	for _, write := range later {
		write()
	}
}

func (k *keyTable) describe(t reflect.Type, key string, later *[]func()) string {
	if t.Kind() == reflect.Pointer {
		t = t.Elem()
	}
	switch value := reflect.New(t).Interface().(type) {
	case *jsontext.Value:
		return "JSON"
	case *action.Amount:
		return "number"
	case *config.Password:
		return "secret"
	case config.Enum:
		return "`" + strings.Join(value.Values(), "`, `") + "`"
	case encoding.TextUnmarshaler:
		return strings.ToLower(t.Name())
	}
	switch t.Kind() {
	case reflect.Struct:
		if k.headings[t] == "" {
			k.headings[t] = key
			*later = append(*later, func() { k.section(key, key+".", t) })
		}
		return fmt.Sprintf("[%s](#%s)", k.headings[t], anchor(k.headings[t]))
	case reflect.Map:
		return "map of " + k.describe(t.Elem(), key+".NAME", later)
	case reflect.Slice:
		return "list of " + k.describe(t.Elem(), key, later)
	case reflect.Bool:
		return "true or false"
	case reflect.Int, reflect.Int64:
		return "number"
	default:
		return "text"
	}
}

func commandReference() string {
	root := cli.Commands()
	var text strings.Builder
	text.WriteString("# Commands\n\nThe exit status is 0 for done, 1 for refused or failed, and 2 for wrong usage or a bad config; `run` passes on the agent's.\n" +
		"`writ --version` prints the version, and `writ completion bash` (or `zsh`, `fish`) a script for the shell. These flags work everywhere:\n")
	writeFlags(&text, root.PersistentFlags())
	for _, group := range root.Groups() {
		fmt.Fprintf(&text, "\n## %s\n", group.ID)
		for _, cmd := range root.Commands() {
			if cmd.GroupID == group.ID {
				writeCommand(&text, cmd)
			}
		}
	}
	return text.String()
}

func writeCommand(text *strings.Builder, cmd *cobra.Command) {
	fmt.Fprintf(text, "\n### `%s`\n\n%s\n", strings.TrimSuffix(cmd.UseLine(), " [flags]"), strings.TrimSpace(cmd.Short+".\n"+cmd.Long))
	if cmd.Example != "" {
		fmt.Fprintf(text, "\n```sh%s\n```\n", strings.ReplaceAll("\n"+cmd.Example, "\n  ", "\n"))
	}
	writeFlags(text, cmd.LocalFlags())
	for _, below := range cmd.Commands() {
		writeCommand(text, below)
	}
}

func writeFlags(text *strings.Builder, flags *pflag.FlagSet) {
	if flags.HasAvailableFlags() {
		text.WriteString("\n| Flag | Meaning |\n|---|---|\n")
	}
	flags.VisitAll(func(f *pflag.Flag) {
		value, usage := pflag.UnquoteUsage(f)
		if !strings.Contains(" 0 0s false [] ", " "+f.DefValue+" ") && f.DefValue != "" {
			usage += " (default " + f.DefValue + ")"
		}
		if !f.Hidden {
			fmt.Fprintf(text, "| `%s` | %s |\n", strings.TrimSpace("--"+f.Name+" "+strings.ToUpper(value)), cell.Replace(usage))
		}
	})
}
