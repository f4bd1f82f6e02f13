package cli

import (
	"context"
	"errors"
	"fmt"
	"os/exec"
	"strings"

	"github.com/spf13/cobra"

	"github.com/writ/writ/internal/api"
	"github.com/writ/writ/internal/config"
	"github.com/writ/writ/internal/display"
	"github.com/writ/writ/internal/launch"
	"github.com/writ/writ/internal/sandbox"
	"github.com/writ/writ/internal/secret"
)

// A finding is what the doctor says of one thing.
type finding struct {
	Check  string `json:"check"`
	OK     bool   `json:"ok"`
	Detail string `json:"detail"`
}

func found(check, well string, err error) finding {
	if err != nil {
		return finding{check, false, err.Error()}
	}
	return finding{check, true, well}
}

func (a *app) doctorCommand() *cobra.Command {
	return &cobra.Command{
		Use: "doctor", GroupID: settingUp, Args: cobra.NoArgs,
		Short:   "Say what this machine lacks, and how to fix it",
		Long:    "Doctor builds a real sandbox, and looks for the programs and secrets that the config names.\nIt exits with 1 if anything is missing.",
		Example: "  writ doctor",
		RunE: func(cmd *cobra.Command, _ []string) (err error) {
			findings := examineSandbox(cmd.Context())
			if a.remote() != "" {
				o, err := call(cmd, a, api.Whoami, api.None{})
				findings = append(findings, found("server", a.remote()+" knows you as "+o.Actor.Name, err))
			} else if exists(a.configFile()) {
				findings = append(findings, a.examineProject(cmd.Context())...)
			} else {
				findings = append(findings, finding{"config", true, "none here; `writ init` writes one"})
			}
			for _, f := range findings {
				state := "ok"
				if !f.OK {
					state, err = "PROBLEM", exitStatus(1)
				}
				if !a.json {
					fmt.Fprintf(a.stdout, "%-7s  %-8s  %s\n", state, f.Check, strings.ReplaceAll(display.Block(f.Detail), "\n", "\n"+strings.Repeat(" ", 19)))
				}
			}
			if a.json {
				err = errors.Join(printJSON(a, findings...), err)
			}
			return err
		},
	}
}

func examineSandbox(ctx context.Context) []finding {
	system := sandbox.NewSystem("", func(string) bool { return false })
	box, err := sandbox.Open(sandbox.Spec{Walls: sandbox.Walls{Mounts: system.Mounts, Limits: launch.AgentLimits([]config.Grants{{}})}})
	if err != nil {
		return []finding{{"sandbox", false, err.Error() + "\n" + sandbox.Advice()}}
	}
	limits := "by default " + box.Enforced()
	if !strings.Contains(limits, "cgroup") {
		limits += "\nfor the kernel to hold them, start writ with `systemd-run --user --scope -p Delegate=yes writ …`"
	}
	if exit := box.Run(ctx, sandbox.Program{Argv: []string{"/bin/sh", "-c", ":"}, Dir: "/"}); exit.Status != 0 {
		err = fmt.Errorf("its walls stand, but /bin/sh does not run in it: %v", exit)
	}
	return []finding{found("sandbox", "verified: no network, no capabilities, a read-only system", err), {"limits", true, limits}}
}

func (a *app) examineProject(ctx context.Context) []finding {
	c, err := a.loadConfig()
	if err != nil {
		return []finding{found("config", "", err)}
	}
	var missing []error
	need := func(who, program string) {
		if strings.Contains(program, "/") {
			program = c.Abs(program)
		}
		if _, err := exec.LookPath(program); err != nil && !strings.Contains(program, "${") {
			missing = append(missing, fmt.Errorf("%s needs %s; install it, or put it on the PATH", who, program))
		}
	}
	for _, name := range config.Names(c.Agents) {
		if command := c.Agents[name].Command; len(command) > 0 {
			need("the agent "+name, command[0])
		}
		if len(c.Agents[name].Exec) > 0 {
			need("exec, for the agent "+name+",", "bash")
		}
	}
	for _, name := range config.Names(c.Servers) {
		if command := c.Servers[name].Command; len(command) > 0 {
			need("the server "+name, string(command[0]))
		}
	}
	findings := []finding{{"config", true, a.configFile()}, found("programs", "all found", errors.Join(missing...)),
		found("secrets", "all resolve", c.Resolve(new(secret.Vault)).Err())}
	n, err := a.open(ctx)
	if err != nil {
		return append(findings, found("store", "", err))
	}
	findings[0] = found("config", a.configFile(), n.API.Vet(c).Err())
	if provider, err := n.Accounts.ProviderOf(c); err == nil {
		findings = append(findings, found("identity", provider.Issuer, provider.Check(ctx)))
	}
	return append(findings, found("store", n.Options.Dir, n.Store.Health()))
}
