package launch

import (
	"context"
	"crypto/sha256"
	"fmt"
	"hash"
	"strings"

	"github.com/writ/writ/internal/action"
	"github.com/writ/writ/internal/sandbox"
)

// CommandOutput is how much of a command's output the agent is given.
const CommandOutput = 64 << 10

// A Transcript keeps the start and the end of a command's output, and a digest of all of it.
type Transcript struct {
	head, tail []byte
	// kept is how much of each end it holds.
	kept, length int
	digest       hash.Hash
}

// NewTranscript returns an empty transcript that keeps so many bytes.
func NewTranscript(size int) *Transcript { return &Transcript{kept: size / 2, digest: sha256.New()} }

func (t *Transcript) Write(p []byte) (int, error) {
	t.digest.Write(p)
	t.length += len(p)
	n := min(len(p), t.kept-len(t.head))
	t.head, t.tail = append(t.head, p[:n]...), append(t.tail, p[n:]...)
	if len(t.tail) > 2*t.kept {
		t.tail = t.tail[:copy(t.tail, t.tail[len(t.tail)-t.kept:])]
	}
	return len(p), nil
}

// Len returns how much has been written.
func (t *Transcript) Len() int { return t.length }

func (t *Transcript) String() string {
	text, tail := string(t.head), t.tail[max(0, len(t.tail)-t.kept):]
	if left := t.length - len(t.head) - len(tail); left > 0 {
		text += fmt.Sprintf("\n[%d bytes left out]\n", left)
	}
	return strings.ToValidUTF8(text+string(tail), "\uFFFD")
}

// Result returns the output as a tool's result. writ has seen how the command ended, so that is never unknown.
func (t *Transcript) Result(ctx context.Context, exit sandbox.Exit, isolated bool) action.Result {
	text := t.String()
	outcome, note := action.OK, exit.String()
	if exit != (sandbox.Exit{}) {
		if outcome = action.Failed; ctx.Err() != nil {
			note = "killed, since the call was cut short"
		}
		text = strings.TrimPrefix(strings.TrimSuffix(text, "\n")+"\n", "\n") + "[" + note + "]"
	}
	result := action.Text(outcome, text)
	if result.Note, result.Streamed = note, t.digest.Sum(nil); !isolated {
		result.Note += ", not isolated"
	}
	return result
}
