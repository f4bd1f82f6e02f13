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

// kept is how much of each end of a long output the agent is given.
const kept = 32 << 10

// A Transcript keeps the start and the end of a command's output, and a digest of all of it.
type Transcript struct {
	head, tail []byte
	length     int
	digest     hash.Hash
}

// NewTranscript returns an empty transcript.
func NewTranscript() *Transcript { return &Transcript{digest: sha256.New()} }

func (t *Transcript) Write(p []byte) (int, error) {
	t.digest.Write(p)
	t.length += len(p)
	n := min(len(p), kept-len(t.head))
	t.head, t.tail = append(t.head, p[:n]...), append(t.tail, p[n:]...)
	if len(t.tail) > 2*kept {
		t.tail = t.tail[:copy(t.tail, t.tail[len(t.tail)-kept:])]
	}
	return len(p), nil
}

// Len returns how much has been written.
func (t *Transcript) Len() int { return t.length }

// Result returns the output as a tool's result. writ has seen how the command ended, so that is never unknown.
func (t *Transcript) Result(ctx context.Context, exit sandbox.Exit, isolated bool) action.Result {
	text, tail := string(t.head), t.tail[max(0, len(t.tail)-kept):]
	if left := t.length - len(t.head) - len(tail); left > 0 {
		text += fmt.Sprintf("\n[%d bytes left out]\n", left)
	}
	text += string(tail)
	outcome, note := action.OK, exit.String()
	if exit != (sandbox.Exit{}) {
		if outcome = action.Failed; ctx.Err() != nil {
			note = "killed, since the call was cut short"
		}
		text = strings.TrimPrefix(strings.TrimSuffix(text, "\n")+"\n", "\n") + "[" + note + "]"
	}
	result := action.Text(outcome, strings.ToValidUTF8(text, "\uFFFD"))
	if result.Note, result.Streamed = note, t.digest.Sum(nil); !isolated {
		result.Note += ", not isolated"
	}
	return result
}
