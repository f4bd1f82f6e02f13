package launch

import (
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/writ/writ/internal/config"
	"github.com/writ/writ/internal/policy"
	"github.com/writ/writ/internal/program"
	"github.com/writ/writ/internal/secret"
)

// MaxInput is the longest input, since Linux passes on no variable over 128 KiB.
const MaxInput = 120 << 10

// An Agent is one run's program, and what its mandate gives it.
type Agent struct {
	Config *config.Config
	Name   string
	// Grants are the agent's own and then its ancestors'. It gets what all of them allow.
	Grants []config.Grants
	Access policy.Access
	// Person and Tenant keep homes apart, so that one's data cannot reach another's run.
	Person, Tenant string

	Run   string
	Token secret.Secret
	Input string
	// Command, if not empty, stands in for the one in the config.
	Command []string
	// Doors serves the doors, and Web the proxy.
	Doors, Web http.Handler

	Stdin          io.Reader
	Stdout, Stderr io.Writer
}

// An Adapter fits a well-known client to the doors, by changing its setup. It leaves other programs as they are.
type Adapter func(Agent, *Setup) error

// Check says why the agent cannot be launched, or nil.
func (a Agent) Check() error {
	switch {
	case len(a.Command) == 0 && len(a.Config.Agents[a.Name].Command) == 0:
		return fmt.Errorf("%s has no command; give it one in the config, or after --", a.Name)
	case len(a.Input) > MaxInput || strings.ContainsRune(a.Input, 0):
		return errors.New("the input must be text of at most 120 KiB; put a larger one in a file that the agent may read")
	}
	return nil
}

// OpenAgent builds an agent's sandbox.
func (m *Machine) OpenAgent(a Agent) (*Process, error) {
	env, err := Variables(a.Config, a.Name)
	if err = errors.Join(a.Check(), err); err != nil {
		return nil, err
	}
	cell := Cell{View: m.AgentView(a), Access: a.Access, Owner: []string{a.Name, a.Person, a.Tenant}, Limits: AgentLimits(a.Grants),
		Doors: a.Doors, Web: a.Web, Token: a.Token.Reveal(), Stdin: a.Stdin, Stdout: a.Stdout, Stderr: a.Stderr}
	if cell.Argv = slices.Clone(a.Command); len(a.Command) == 0 {
		cell.Argv, cell.Own = Locate(a.Config, a.Config.Agents[a.Name].Command)
	} else {
		cell.Argv[0], cell.Own = locateProgram(a.Config, a.Command[0])
	}
	cell.Adapt = func(s *Setup) error {
		maps.Copy(s.Env, map[string]string{
			"WRIT_URL": s.URL, "WRIT_TOKEN": cell.Token, "WRIT_RUN": a.Run, "WRIT_INPUT": a.Input,
			"OPENAI_BASE_URL": s.URL + "/v1", "OPENAI_API_KEY": cell.Token,
			"ANTHROPIC_BASE_URL": s.URL, "ANTHROPIC_AUTH_TOKEN": cell.Token, "ANTHROPIC_API_KEY": cell.Token,
			// These clients would otherwise try their makers' own servers.
			"OPENAI_AGENTS_DISABLE_TRACING": "1", "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
		})
		for _, name := range []string{"TERM", "COLORTERM"} {
			if value := os.Getenv(name); value != "" {
				s.Env[name] = value
			}
		}
		maps.Copy(s.Env, env)
		for _, adapt := range m.Adapters {
			if err := adapt(a, s); err != nil {
				return err
			}
		}
		return nil
	}
	return m.Open(cell, !m.Unwalled)
}

// Variables resolves an agent's env. They are no secrets, so the node's vault does not learn them.
func Variables(c *config.Config, agent string) (map[string]string, error) {
	env := map[string]string{}
	for name, template := range c.Agents[agent].Env {
		value, err := new(secret.Vault).Resolve(c.Dir(), template)
		if err != nil {
			return nil, fmt.Errorf("agents.%s.env.%s: %w", agent, name, err)
		}
		env[name] = value.Reveal()
	}
	return env, nil
}

func locateProgram(c *config.Config, word string) (located string, own []string) {
	if located = (program.Spec{}).Locate(c, 0, word); filepath.IsAbs(located) {
		own = []string{located}
	}
	return located, own
}

var interpreters = []string{"node", "deno", "bun", "tsx", "python", "ruby", "perl", "php", "java", "sh", "bash", "zsh"}

// Locate makes a command's program absolute if it is a path, and its script if
// the program is an interpreter. It returns those files too: without them it cannot start.
func Locate(c *config.Config, command []string) (argv, own []string) {
	argv = slices.Clone(command)
	argv[0], own = locateProgram(c, argv[0])
	if !slices.Contains(interpreters, strings.TrimRight(filepath.Base(argv[0]), "0123456789.")) {
		return argv, own
	}
	i := 1 + slices.IndexFunc(argv[1:], func(word string) bool { return !strings.HasPrefix(word, "-") && word != "run" })
	if info, err := os.Stat(c.Abs(argv[i])); i > 0 && err == nil && info.Mode().IsRegular() {
		argv[i] = c.Abs(argv[i])
		own = append(own, argv[i])
	}
	return argv, own
}
