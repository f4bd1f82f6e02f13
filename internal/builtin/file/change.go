package file

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/aymanbagabas/go-udiff"
	"github.com/go-json-experiment/json"
	"golang.org/x/sys/unix"

	"github.com/writ/writ/internal/action"
	"github.com/writ/writ/internal/gate"
	"github.com/writ/writ/internal/policy"
	"github.com/writ/writ/internal/rawjson"
	"github.com/writ/writ/internal/secret"
	"github.com/writ/writ/internal/workspace"
)

// A planner says what a tool would make of what is there.
type planner func(j *job, before state) (after state, err error)

func (j *job) write(before state) (state, error) {
	switch {
	case before.Kind != absent && before.Kind != regular:
		return state{}, errNotFile
	case strings.Contains(j.Content, secret.Redacted) && j.Vault.Redact(string(before.Content)) != string(before.Content):
		return state{}, errors.New("it holds a secret that you were shown as " + secret.Redacted + ", which this would overwrite; use file_edit")
	}
	return state{regular, []byte(j.Content), before.Mode}, nil
}

func (j *job) edit(before state) (state, error) {
	if before.Kind == absent {
		return state{}, fs.ErrNotExist
	} else if before.Kind != regular {
		return state{}, errNotFile
	}
	text, old, replacement := string(before.Content), j.Old, j.New
	if crlf := strings.Count(text, "\r\n"); crlf > 0 && crlf == strings.Count(text, "\n") { // models write \n whatever they have read
		toCRLF := strings.NewReplacer("\r\n", "\r\n", "\n", "\r\n")
		old, replacement = toCRLF.Replace(old), toCRLF.Replace(replacement)
	}
	switch n := strings.Count(text, old); {
	case bytes.IndexByte(before.Content, 0) >= 0:
		return state{}, errors.New("it is not UTF-8 text; replace it whole with file_write")
	case n == 0 || n != strings.Count(j.Vault.Redact(text), old): // an edit must not probe a secret
		return state{}, errors.New("old does not occur in it; read it again, and give the exact text")
	case n > 1 && !j.All:
		return state{}, fmt.Errorf("old occurs %d times; give more of the text around it, or set all", n)
	case len(text)+n*(len(replacement)-len(old)) > maxFile:
		return state{}, errTooLarge
	}
	return state{regular, []byte(strings.ReplaceAll(text, old, replacement)), before.Mode}, nil
}

func (*job) delete(before state) (state, error) {
	if before.Kind == absent {
		return state{}, fs.ErrNotExist
	}
	return state{Kind: absent}, nil
}

func (j *job) plan(plan planner) (before, after state, err error) {
	if before, err = j.current(); err == nil {
		after, err = plan(j, before)
	}
	if len(after.Content) > maxFile {
		err = errTooLarge
	}
	return before, after, err
}

// An undo is the arguments of the tool that puts a file back.
type undo struct {
	Path string `json:"path"`
	// Left is the digest of what the tool left there.
	Left   string   `json:"left"`
	Before state    `json:"before"`
	Made   []string `json:"made,omitzero"`
}

func (j *job) change(plan planner) (action.Result, error) {
	j.changing.Lock()
	defer j.changing.Unlock()
	before, after, err := j.plan(plan)
	if err != nil {
		return action.Result{}, err
	}
	made, err := j.put(before, after)
	if err != nil {
		return action.Result{}, err
	}
	j.changes(j.run).Store(j.path, workspace.Recorded{Time: time.Now(), Deleted: after.Kind == absent})
	result := action.Text(action.OK, fmt.Sprintf("wrote %s (%d bytes)", j.path, len(after.Content)))
	if after.Kind == absent {
		result = action.Text(action.OK, "deleted "+j.path)
	}
	result.Undo = &action.Compensation{Tool: policy.FileUndo, Args: rawjson.Marshal(undo{j.path, after.digest(), before, made})}
	return result, nil
}

func (j *job) preview(plan planner) (gate.Preview, error) {
	if err := j.view.Unwritable(j.path); err != nil {
		return gate.Preview{}, err
	}
	before, after, err := j.plan(plan)
	if err != nil { // nobody is asked about what would fail
		return gate.Preview{}, &action.Refusal{Cause: action.Invalid, Rule: policy.ByFiles, Reason: "it would fail", Detail: action.TextOf(j.failure(err).Body)}
	}
	p := gate.Preview{Basis: j.path + " " + before.digest(), WayBack: "`writ undo` puts the file back, unless it has changed since"}
	name := strings.TrimPrefix(j.path, policy.Workspace+"/")
	switch {
	case before.Kind == folder || before.Kind == link:
		p.Text = fmt.Sprintf("deletes the %s %s", before.Kind, name)
	case !utf8.Valid(before.Content):
		p.Text = fmt.Sprintf("%s is %d bytes that are not text\n%s", name, len(before.Content), udiff.Unified(name, name, "", string(after.Content)))
	default:
		p.Text = udiff.Unified(label(name, before), label(name, after), string(before.Content), string(after.Content))
	}
	return p, nil
}

func label(name string, s state) string {
	if s.Kind == absent {
		return "/dev/null"
	}
	return name
}

func (j *job) restore(args []byte) action.Result {
	var u undo
	if err := json.Unmarshal(args, &u); err != nil {
		return j.failure(err)
	}
	j.changing.Lock()
	defer j.changing.Unlock()
	j.path = u.Path
	now, err := j.current()
	if err == nil && now.digest() != u.Left {
		err = errors.New("it has changed since, so it was left as it is")
	}
	if err == nil {
		_, err = j.put(now, u.Before)
	}
	if err != nil {
		return j.failure(err)
	}
	for _, dir := range slices.Backward(u.Made) {
		if e, err := j.view.Reach(dir, nil); err == nil {
			_ = unix.Unlinkat(e.Dir, e.Name, unix.AT_REMOVEDIR) // one that holds anything stays
			e.Close()
		}
	}
	return action.Text(action.OK, "put back "+j.path)
}
