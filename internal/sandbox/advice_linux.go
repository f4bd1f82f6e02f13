package sandbox

import (
	"fmt"
	"os"
	"strings"

	"golang.org/x/sys/unix"
)

// Advice says what most likely keeps the sandbox from working here, and how to fix it.
func Advice() string {
	setting := func(name string) string {
		text, _ := os.ReadFile("/proc/sys/" + name)
		return strings.TrimSpace(string(text))
	}
	exists := func(path string) bool { return unix.Access(path, unix.F_OK) == nil }
	var major, minor int
	_, _ = fmt.Sscanf(setting("kernel/osrelease"), "%d.%d", &major, &minor)
	self, _ := os.Executable()
	switch {
	case exists(stock):
		return "this is already inside a writ sandbox; have the agent call the spawn tool"
	case major < 5 || major == 5 && minor < 14:
		return "it needs Linux 5.14 or later"
	case setting("user/max_user_namespaces") == "0":
		return "user namespaces are turned off; run `sudo sysctl user.max_user_namespaces=15000`"
	case setting("kernel/unprivileged_userns_clone") == "0":
		return "user namespaces are for root only; run `sudo sysctl kernel.unprivileged_userns_clone=1`"
	case exists("/.dockerenv") || exists("/run/.containerenv") || os.Getenv("KUBERNETES_SERVICE_HOST") != "":
		return "the container forbids nested namespaces; with Docker pass --security-opt seccomp=unconfined --security-opt apparmor=unconfined " +
			"--security-opt systempaths=unconfined, and in Kubernetes set hostUsers: false, procMount: Unmasked and an Unconfined seccomp profile"
	case setting("kernel/apparmor_restrict_unprivileged_userns") == "1":
		return fmt.Sprintf("AppArmor restricts user namespaces, as on Ubuntu 24.04; allow them for writ alone:\n"+
			"  echo 'abi <abi/4.0>, profile writ %q flags=(unconfined) { userns, }' | sudo tee /etc/apparmor.d/writ\n"+
			"  sudo apparmor_parser -r /etc/apparmor.d/writ", self)
	default:
		return "it needs user namespaces and seccomp; see whether a security module or a service's RestrictNamespaces= forbids them"
	}
}
