package launch

import (
	"cmp"
	"time"

	"github.com/writ/writ/internal/config"
	"github.com/writ/writ/internal/sandbox"
)

// AgentLimits returns the lowest of the grants' limits on an agent's process. Its time is its mandate's.
func AgentLimits(grants []config.Grants) (lowest sandbox.Limits) {
	for _, g := range grants {
		lowest = lower(lowest, limits(g.Limits.Resources, defaults))
	}
	return lowest
}

// CommandLimits returns the lowest of the grants' limits on one command. usual stands in for the defaults that it sets.
func CommandLimits(grants []config.Grants, usual sandbox.Limits) (lowest sandbox.Limits) {
	for _, g := range grants {
		l := limits(g.Limits.Command.Resources, lower(limits(g.Limits.Resources, defaults), usual))
		l.Time = cmp.Or(g.Limits.Command.Time.Time(), usual.Time)
		lowest = lower(lowest, l)
	}
	return lowest
}

var defaults = sandbox.Limits{Memory: 8 << 30, Processes: 4096, Disk: 16 << 30, Output: 1 << 30}

func limits(r config.Resources, otherwise sandbox.Limits) sandbox.Limits {
	return sandbox.Limits{
		CPU:       cmp.Or(r.CPU.Time(), otherwise.CPU),
		Memory:    cmp.Or(int64(r.Memory), otherwise.Memory),
		Processes: cmp.Or(r.Processes, otherwise.Processes),
		Disk:      cmp.Or(int64(r.Disk), otherwise.Disk),
		Output:    cmp.Or(int64(r.Output), otherwise.Output),
	}
}

func lower(a, b sandbox.Limits) sandbox.Limits {
	return sandbox.Limits{
		Time:      least(a.Time, b.Time),
		CPU:       least(a.CPU, b.CPU),
		Memory:    least(a.Memory, b.Memory),
		Processes: least(a.Processes, b.Processes),
		Disk:      least(a.Disk, b.Disk),
		Output:    least(a.Output, b.Output),
	}
}

// least returns the lower of two limits, of which zero is none.
func least[T int64 | time.Duration](a, b T) T { return min(cmp.Or(a, b), cmp.Or(b, a)) }
