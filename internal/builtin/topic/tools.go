package topic

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/writ/writ/internal/action"
	"github.com/writ/writ/internal/display"
	"github.com/writ/writ/internal/gate"
	"github.com/writ/writ/internal/policy"
	"github.com/writ/writ/internal/rawjson"
	"github.com/writ/writ/internal/store"
)

const (
	// atOnce is how many messages one read gives.
	atOnce = 50
	// look is how often a read that waits looks again.
	look = 50 * time.Millisecond
)

// Tools are context_publish and context_read.
type Tools struct{ Gate *gate.Gate }

// Publish returns a call to context_publish.
func (t Tools) Publish(run *gate.Run) *gate.Call {
	return &gate.Call{Do: func(ctx context.Context, d gate.Dispatch) action.Result {
		args, _ := rawjson.Parse(d.Args) // they have passed the schema
		e := &Envelope{Tenant: run.Scene("tenant"),
			Message: Message{Topic: args.String("topic"), From: run.Agent() + " (" + run.Run() + ")", Text: t.Gate.Vault.Redact(args.String("text"))}}
		err := t.Gate.Store.Write(ctx, func(tx *store.Tx) error {
			row, err := tx.Run(run.Run())
			if err != nil {
				return err
			}
			e.Labels = row.Labels
			Post(tx, e, t.Gate.Policy().Config.Evidence.Retention.Time())
			return nil
		})
		if err != nil {
			return action.Text(action.Unknown, err.Error())
		}
		return action.Text(action.OK, fmt.Sprintf("published as message %d", e.Number))
	}}
}

type readArguments struct {
	Topic string `json:"topic"`
	// They are whole, but JSON may write them as 2.0.
	Wait  float64  `json:"wait"`
	After *float64 `json:"after"`
}

// A Batch is the answer of context_read.
type Batch struct {
	Messages []Message `json:"messages"`
	// More says that others may be waiting.
	More bool `json:"more,omitzero"`
}

// A reading is one call to context_read.
type reading struct {
	Batch
	store *store.Store
	run   *gate.Run
	call  *gate.Call
	mark  bookmark
}

// Read returns a call to context_read. It picks the messages before the commit,
// so that the run has their labels before it has their text.
func (t Tools) Read(run *gate.Run) *gate.Call {
	r := &reading{store: t.Gate.Store, run: run}
	r.call = &gate.Call{Ready: r.await, Do: r.deliver}
	return r.call
}

func (r *reading) await(ctx context.Context, d *policy.Decision) (credential string, err error) {
	var args readArguments
	if err := json.Unmarshal(d.Args, &args); err != nil {
		return "", err
	}
	if err := r.open(ctx, args); err != nil {
		return "", err
	}
	for deadline := time.Now().Add(time.Duration(args.Wait) * time.Second); ; {
		if err := r.gather(ctx, args.Topic); err != nil || len(r.Messages) > 0 {
			return "", err
		}
		if !r.More {
			if time.Now().After(deadline) {
				return "", nil
			}
			time.Sleep(look)
		}
	}
}

// open finds where to read from. A run sees nothing from before its start.
func (r *reading) open(ctx context.Context, args readArguments) error {
	reader := r.store.Read(ctx)
	row, err := reader.Run(r.run.Run())
	if err != nil {
		return err
	}
	r.Batch, r.mark = Batch{}, bookmark{ID: row.ID() + " " + args.Topic, Number: row.Serial, Until: r.run.Expires()}
	if args.After != nil {
		r.mark.Number = max(row.Serial, int64(*args.After))
	} else if kept, err := bookmarks.Get(reader, r.mark.ID); err == nil {
		r.mark = *kept
	} else if !errors.Is(err, store.ErrNotFound) {
		return err
	}
	return nil
}

func (r *reading) gather(ctx context.Context, topic string) error {
	found, next, err := envelopes.Page(r.store.Read(ctx), store.Query{Key: topic, Cursor: r.mark.Number, Limit: atOnce})
	for _, e := range found {
		r.mark.Number = e.Number
		if e.Reaches(r.run.Scene("tenant")) {
			r.Messages = append(r.Messages, e.Message)
			r.call.Gains = slices.Concat(r.call.Gains, e.Labels)
		}
	}
	r.More = next != 0
	return err
}

func (r *reading) deliver(ctx context.Context, _ gate.Dispatch) action.Result {
	if len(r.Messages) > 0 {
		if err := r.store.Write(ctx, func(tx *store.Tx) error { bookmarks.Put(tx, &r.mark); return nil }); err != nil {
			return action.Text(action.Failed, err.Error())
		}
	}
	result := action.Text(action.OK, string(rawjson.Marshal(r.Batch)))
	result.Note = display.Count(len(r.Messages), "message")
	return result
}
