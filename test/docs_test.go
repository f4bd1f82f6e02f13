package test

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/santhosh-tekuri/jsonschema/v6"
	"go.yaml.in/yaml/v4"

	"github.com/writ/writ/internal/testbed"
)

// repository returns the files that match some globs, by their path.
func repository(t *testing.T, patterns ...string) map[string]string {
	files := map[string]string{}
	for _, pattern := range patterns {
		paths, _ := filepath.Glob(filepath.Join(testbed.Root(), pattern))
		for _, path := range paths {
			text, err := os.ReadFile(path)
			if files[path] = string(text); err != nil {
				t.Fatal(err)
			}
		}
	}
	return files
}

func pages(t *testing.T) map[string]string {
	return repository(t, "*.md", "docs/*.md", "examples/*/*.md")
}

var yamlBlock = regexp.MustCompile("(?s)```yaml\n(.*?)```")

// fitsSchema checks a file against the schema that an editor would use.
func fitsSchema(t *testing.T, text string, kind ...string) error {
	schema, err := jsonschema.UnmarshalJSON(strings.NewReader(testbed.New(t, "").Run(append([]string{"schema"}, kind...)...)))
	compiler := jsonschema.NewCompiler()
	var value any
	if err != nil || compiler.AddResource("schema.json", schema) != nil || yaml.Unmarshal([]byte(text), &value) != nil {
		t.Fatalf("the schema, or this, cannot be read:\n%s", text)
	}
	return compiler.MustCompile("schema.json").Validate(value)
}

func TestEveryConfigInTheDocsPassesCheckAndFitsTheSchema(t *testing.T) {
	t.Parallel()
	for path, page := range pages(t) {
		var p *testbed.Project
		for _, block := range yamlBlock.FindAllStringSubmatch(page, -1) {
			var kind []string
			switch text := block[1]; {
			case strings.HasPrefix(text, "version: 1"):
				p = testbed.New(t, text)
				for _, reference := range regexp.MustCompile(`\$\{(\w+)`).FindAllStringSubmatch(text, -1) {
					p.Env = append(p.Env, reference[1]+"=https://dummy.example.com")
				}
				p.Run("check", "--offline")
			case strings.HasPrefix(text, "action_type:"):
				kind, p = []string{"contract"}, testbed.New(t, repository(t, "examples/payroll/writ.yaml")[filepath.Join(testbed.Root(), "examples/payroll/writ.yaml")])
				p.Write("contracts/c.yaml", text)
				p.Run("check", "--offline")
			case strings.HasPrefix(text, "tests:"):
				kind, p = []string{"test"}, testbed.New(t, yamlBlock.FindStringSubmatch(page)[1])
				p.Write("writ.test.yaml", text)
				p.Run("test")
			default:
				t.Errorf("%s has a block of YAML that is no whole file:\n%s", path, text)
			}
			if err := fitsSchema(t, block[1], kind...); err != nil {
				t.Errorf("%s: %v", path, err)
			}
		}
	}
	for path, text := range repository(t, "examples/*/writ.yaml") {
		if err := fitsSchema(t, text); err != nil {
			t.Errorf("%s: %v", path, err)
		}
	}
	for _, wrong := range []string{"agents: {}", "version: 1\nagent: {}", "version: 1\nagents: {a: {autonomy: full}}", "version: 1\nrules: [{name: r}]"} {
		if fitsSchema(t, wrong) == nil || testbed.New(t, wrong).Try("check").Status == 0 {
			t.Errorf("the schema or check takes:\n%s", wrong)
		}
	}
}

var notInAnchor = regexp.MustCompile(`[^\w -]`)

func anchor(heading string) string {
	return strings.ReplaceAll(notInAnchor.ReplaceAllString(strings.ToLower(heading), ""), " ", "-")
}

func TestTheDocsNameOnlyWhatExists(t *testing.T) {
	t.Parallel()
	all := pages(t)
	var tests strings.Builder
	for _, text := range repository(t, "test/*_test.go", "internal/*/*_test.go") {
		tests.WriteString(text)
	}
	for path, page := range all {
		for _, link := range regexp.MustCompile(`\]\(([^):#]*)(?:#([^)]*))?\)`).FindAllStringSubmatch(page, -1) {
			target := path
			if link[1] != "" {
				target = filepath.Join(filepath.Dir(path), link[1])
			}
			headings := regexp.MustCompile(`(?m)^#+ (.*)`).FindAllStringSubmatch(all[target], -1)
			if _, err := os.Stat(target); err != nil || link[2] != "" && !slices.ContainsFunc(headings, func(h []string) bool { return anchor(h[1]) == link[2] }) {
				t.Errorf("%s has a dead link: %s", path, link[0])
			}
		}
		for _, name := range regexp.MustCompile("`(Test[A-Z]\\w+)`").FindAllStringSubmatch(page, -1) {
			if !strings.Contains(tests.String(), "func "+name[1]+"(") {
				t.Errorf("%s names %s, which is no test", path, name[1])
			}
		}
	}
}

func TestAVerifierWrittenFromTheDocsAgrees(t *testing.T) {
	t.Parallel()
	testbed.NodeClients(t)
	b := newBranch(t, "", "")
	other := b.Grant("teller")
	for i := range 20 {
		b.runs("bank_pay", ref(i))
		other.Call(t.Context(), b.node, "bank_pay", ref(i))
	}
	verify := func(bundle string) string {
		b.Write("bundle", bundle)
		b.Write("key", b.Run("audit", "key"))
		cmd := exec.Command("node", filepath.Join(testbed.Root(), "test/verifier.mjs"), "bundle", "key")
		cmd.Dir = b.Dir
		out, _ := cmd.CombinedOutput()
		return string(out)
	}
	bundle := b.Run("audit", "export", b.grant.Run)
	testbed.Match(t, verify(bundle), `^verified `+b.grant.Run+`\n$`)
	testbed.Match(t, verify(strings.Replace(bundle, `"ok"`, `"failed"`, 1)), `AssertionError`)
}
