package audit

import (
	"cmp"
	"maps"
	"net/url"
	"reflect"
	"slices"
	"strings"

	"mvdan.cc/sh/v3/syntax"

	"github.com/writ/writ/internal/action"
	"github.com/writ/writ/internal/config"
	"github.com/writ/writ/internal/ledger"
	"github.com/writ/writ/internal/mandate"
	"github.com/writ/writ/internal/policy"
	"github.com/writ/writ/internal/policy/shell"
	"github.com/writ/writ/internal/rawjson"
	"github.com/writ/writ/internal/store"
)

// maxDistinct bounds the calls against which each grant is tried.
const maxDistinct = 5000

// An Entry is one entry of one of an agent's lists of grants.
type Entry struct {
	// Grant is the list, such as tools, and Value the entry as YAML.
	Grant string `json:"grant"`
	Value string `json:"value"`
	Calls int    `json:"calls,omitzero"`
	// Refused says that only refused calls asked for it.
	Refused bool `json:"refused,omitzero"`
}

// Learned is what an agent's record says of its grants.
type Learned struct {
	Agent   string `json:"agent"`
	Actions int    `json:"actions"`
	// Draft holds the least grants that cover its work, after the entries that deny or ask, which are kept.
	Draft []Entry `json:"draft"`
	// Unused holds the grants that could go without changing any verdict.
	Unused []Entry `json:"unused"`
	// Unexplained counts the actions that no exact entry can be drafted for. With any, nothing is called unused.
	Unexplained int `json:"unexplained,omitzero"`
}

// Learn drafts an agent's grants from the actions among the events that match. Its
// children's count too, since a child can do only what its parent may.
func Learn(r store.Reader, b policy.Bench, resolve func(string) (string, error), agent string, f store.Filter) (*Learned, error) {
	l := &Learned{Agent: agent}
	drafted, seen := map[Entry]*Entry{}, map[string]bool{}
	var work []*Past
	if len(b.Policy.Config.Agents[agent].Spawn) == 0 {
		f.Agent = agent
	}
	for past, err := range History(r, f) {
		if err != nil {
			return nil, err
		}
		if !slices.ContainsFunc(past.Lineage, func(t mandate.Terms) bool { return t.Agent == agent }) {
			continue
		}
		l.Actions++
		refused := past.Type == ledger.ActionRefused && past.Verdict != action.Shadow.String()
		entries, whole := entriesFor(b.Policy, past)
		if !whole && !refused {
			l.Unexplained++
		}
		for _, key := range entries {
			if drafted[key] == nil {
				drafted[key] = &Entry{Grant: key.Grant, Value: key.Value, Refused: true}
			}
			drafted[key].Calls++
			drafted[key].Refused = drafted[key].Refused && refused
		}
		if key := string(rawjson.Marshal(entries)) + past.Tool; !refused && !seen[key] && len(work) <= maxDistinct {
			seen[key], work = true, append(work, past)
		}
	}
	l.Draft = restrictions(b.Policy.Config.Agents[agent])
	kept := len(l.Draft)
	for _, entry := range drafted {
		l.Draft = append(l.Draft, *entry)
	}
	slices.SortFunc(l.Draft[kept:], func(a, b Entry) int { return strings.Compare(a.Grant+" "+a.Value, b.Grant+" "+b.Value) })
	if l.Unexplained == 0 && l.Actions > 0 && len(work) <= maxDistinct {
		l.Unused = unused(b, resolve, agent, work)
	}
	return l, nil
}

func restrictions(agent config.Agent) (kept []Entry) {
	for _, rule := range agent.Files {
		if rule.Mode != config.Allow {
			kept = append(kept, Entry{Grant: "files", Value: string(rawjson.Marshal(rule))})
		}
	}
	for _, entry := range agent.Exec {
		if entry.Mode != config.Allow {
			kept = append(kept, Entry{Grant: "exec", Value: string(rawjson.Marshal(entry))})
		}
	}
	return kept
}

var globEscapes = strings.NewReplacer(`\`, `\\`, "*", `\*`, "?", `\?`, "[", `\[`, "{", `\{`)

// entriesFor returns the exact entries that one action needs. whole is false if it needs more than can be said.
func entriesFor(p *policy.Policy, past *Past) (entries []Entry, whole bool) {
	whole = true
	add := func(grant, name string) {
		// A name that the agent chose must not turn into a wildcard.
		if whole = whole && name != "" && !strings.Contains(name, "*"); name != "" && !strings.Contains(name, "*") {
			entries = append(entries, Entry{Grant: grant, Value: string(rawjson.Quote(name))})
		}
	}
	file := func(op config.Operation, path, below string) {
		if whole = whole && path != "" && !strings.HasSuffix(path, "…"); path != "" {
			rule := config.FileRule{Operations: []config.Operation{op}, Paths: []string{globEscapes.Replace(path) + below}, Mode: config.Allow}
			entries = append(entries, Entry{Grant: "files", Value: string(rawjson.Marshal(rule))})
		}
	}
	call := past.Call
	args, _ := rawjson.Parse(call.Args)                                                             // without them, each name is ""
	call.Object = cmp.Or(call.Object, args.String("path"), args.String("url"), args.String("host")) // a call with no grant at all has none
	switch call.Door {
	case action.Model:
		add("models", call.Tool)
		for _, way := range call.Hosted {
			add("hosted", way)
		}
	case action.Resource:
		add("resources", strings.TrimSuffix(call.Tool+":"+call.Object, ":"))
	case action.Prompt:
		add("prompts", call.Object)
	case action.Sampling:
		add("sampling", call.Tool)
	case action.Spawn:
		add("spawn", args.String("agent"))
	case action.Context:
		if past.Risk.Changes() {
			add("publish", args.String("topic"))
		} else {
			add("subscribe", args.String("topic"))
		}
	case action.Web:
		add("hosts", hostOf(call.Object))
	case action.File:
		switch call.Tool {
		case policy.FileList, policy.FileSearch:
			file(config.Read, call.Object, "/**")
		case policy.FileDelete:
			file(config.Delete, call.Object, "")
		default:
			if call.Tool != policy.FileWrite {
				file(config.Read, call.Object, "")
			}
			if call.Tool != policy.FileRead {
				file(config.Write, call.Object, "")
			}
		}
	case action.Exec:
		script := shell.Analyse(args.String("command"))
		whole = script.Doubt == "" && len(script.Commands) > 0
		for _, command := range script.Commands {
			if !command.Wraps {
				add("exec", exactly(command))
			}
		}
		for _, path := range script.Reads {
			file(config.Read, path, "")
		}
		for _, path := range script.Writes {
			file(config.Write, path, "")
		}
	default:
		if call.Tool != policy.ApprovalWait && p.Tool(call.Tool) != nil {
			add("tools", call.Tool)
		}
	}
	return entries, whole
}

func hostOf(object string) string {
	if u, err := url.Parse(object); err == nil && u.Host != "" {
		return u.Host
	}
	return object
}

// exactly returns the entry that matches only this command, or "".
func exactly(c shell.Command) string {
	words := make([]string, len(c.Words))
	for i, word := range c.Words {
		var err error
		if words[i], err = syntax.Quote(word.Text, syntax.LangBash); err != nil || word.Unknown {
			return ""
		}
	}
	return strings.Join(words, " ")
}

// unused takes each entry out in turn, and leaves it out if no verdict on the agent's work changes.
func unused(b policy.Bench, resolve func(string) (string, error), name string, work []*Past) (entries []Entry) {
	verdicts := func(agent config.Agent) []action.Verdict {
		c := *b.Policy.Config
		c.Agents = maps.Clone(c.Agents)
		c.Agents[name] = agent
		trial := Retrial{Bench: policy.Bench{Policy: policy.New(policy.Source{Config: &c, Catalogs: b.Policy.Catalogs})}, Resolve: resolve}
		all := make([]action.Verdict, len(work))
		for i, past := range work {
			ruling, known := trial.Judge(past)
			if all[i] = ruling.Verdict; !known {
				all[i] = action.Allow
			}
		}
		return all
	}
	agent := b.Policy.Config.Agents[name]
	before, kept := verdicts(agent), restrictions(agent)
	grants := reflect.ValueOf(&agent.Grants).Elem()
	for _, f := range config.Fields(grants.Type()) {
		list := grants.FieldByIndex(f.Index)
		// What a process reads through its mounts passes no door, so the record cannot say that it is unused.
		if list.Kind() != reflect.Slice || f.Name == "mounts" {
			continue
		}
		for i := list.Len() - 1; i >= 0; i-- {
			entry, with := Entry{Grant: f.Name, Value: string(rawjson.Marshal(list.Index(i).Interface()))}, list.Slice(0, list.Len())
			list.Set(reflect.AppendSlice(with.Slice3(0, i, i), with.Slice(i+1, with.Len())))
			if !slices.Contains(kept, entry) && slices.Equal(before, verdicts(agent)) {
				entries = append(entries, entry)
			} else {
				list.Set(with)
			}
		}
	}
	return entries
}
