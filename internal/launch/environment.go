package launch

import (
	"context"
	"maps"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"github.com/writ/writ/internal/config"
	"github.com/writ/writ/internal/policy"
)

// A gitSetting is one key of git's config.
type gitSetting struct{ key, value string }

// noUpkeep keeps git from repacking in the background, where the sandbox's end would cut it off and leave its locks.
var noUpkeep = []gitSetting{{"gc.auto", "0"}, {"maintenance.auto", "false"}}

// environment returns what every process gets, under what the cell itself sets.
func (m *Machine) environment(cell Cell, s *Setup, path string) map[string]string {
	env := map[string]string{"PATH": path, "HOME": s.Home, "USER": "agent", "LANG": "C.UTF-8", "PWD": s.Dir}
	for _, dir := range filepath.SplitList(path) {
		if home, ok := strings.CutSuffix(dir, "/.cargo/bin"); ok {
			env["RUSTUP_HOME"] = home + "/.rustup"
		}
	}
	if cell.Access == policy.ReadWrite {
		maps.Copy(env, m.gitIdentity(cell.View.Dir()))
	}
	var settings []gitSetting
	if cell.Web != nil {
		proxy := proxyURL(cell, s)
		maps.Copy(env, proxyVariables(proxy))
		settings = gitRewrites(proxy, cell.View.Grants[0].Hosts)
	}
	for i, setting := range append(settings, noUpkeep...) {
		env["GIT_CONFIG_KEY_"+strconv.Itoa(i)] = setting.key
		env["GIT_CONFIG_VALUE_"+strconv.Itoa(i)] = setting.value
		env["GIT_CONFIG_COUNT"] = strconv.Itoa(i + 1)
	}
	maps.Copy(env, cell.Env)
	return env
}

func proxyURL(cell Cell, s *Setup) string {
	if s.Isolated {
		return s.URL
	}
	return strings.Replace(s.URL, "://", "://writ:"+cell.Token+"@", 1) // anyone on the machine can reach this port
}

// proxyVariables point clients at the web door.
func proxyVariables(proxy string) map[string]string {
	env := map[string]string{"WRIT_WEB": proxy + strings.TrimSuffix(WebPath, "/"), "NODE_USE_ENV_PROXY": "1"}
	for name, value := range map[string]string{"http_proxy": proxy, "https_proxy": proxy, "no_proxy": "127.0.0.1,localhost,::1"} {
		env[name], env[strings.ToUpper(name)] = value, value
	}
	return env
}

// gitRewrites send git to the local URL of each host that has a credential.
func gitRewrites(proxy string, hosts []config.Host) (settings []gitSetting) {
	for _, h := range hosts {
		if !h.Auth.Given() {
			continue
		}
		key := "url." + proxy + WebPath + h.Host + "/.insteadOf"
		for _, prefix := range []string{"https://" + h.Host + "/", "http://" + h.Host + "/", "git@" + h.Host + ":", "ssh://git@" + h.Host + "/"} {
			settings = append(settings, gitSetting{key, prefix})
		}
	}
	return settings
}

// gitIdentity returns the variables that have commits made under the person's name.
func (m *Machine) gitIdentity(dir string) map[string]string {
	if env, ok := m.identities.Load(dir); ok {
		return env.(map[string]string)
	}
	ctx, cancel := context.WithTimeout(context.Background(), 2*time.Second)
	defer cancel()
	// Without git, or a name, there is none.
	out, _ := exec.CommandContext(ctx, "git", "-C", dir, "config", "--get-regexp", `^user\.(name|email)$`).Output()
	env := map[string]string{}
	for line := range strings.Lines(string(out)) {
		if key, value, _ := strings.Cut(strings.TrimSpace(line), " "); key == "user.name" || key == "user.email" {
			key = strings.ToUpper(strings.TrimPrefix(key, "user."))
			env["GIT_AUTHOR_"+key], env["GIT_COMMITTER_"+key] = value, value
		}
	}
	m.identities.Store(dir, env)
	return env
}
