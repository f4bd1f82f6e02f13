// Package topic carries messages to the runs that subscribe to them. A [Message] has
// no field for authority, and nothing here starts or resumes a run: a run must ask to read.
package topic

import (
	"context"
	"errors"
	"strconv"
	"time"

	"github.com/writ/writ/internal/action"
	"github.com/writ/writ/internal/store"
)

// MaxText is the longest message, in characters.
const MaxText = 64 << 10

// A Message is what a subscriber is given.
type Message struct {
	// Number orders messages. There are gaps.
	Number int64     `json:"number"`
	Topic  string    `json:"topic"`
	From   string    `json:"from"`
	Time   time.Time `json:"time"`
	Text   string    `json:"text"`
}

// An Envelope is a message, with whom it reaches and what it exposes them to.
type Envelope struct {
	Message
	// Tenant is the only one that it reaches, unless Everywhere is set.
	Tenant     string         `json:"tenant,omitzero"`
	Everywhere bool           `json:"everywhere,omitzero"`
	Labels     []action.Label `json:"labels,omitzero"`
	Until      time.Time      `json:"until"`
}

// Reaches reports whether the message is for the runs of a tenant, or of none.
func (e *Envelope) Reaches(tenant string) bool { return e.Everywhere || e.Tenant == tenant }

// A bookmark is how far one run has read one topic.
type bookmark struct {
	ID     string    `json:"id"`
	Number int64     `json:"number"`
	Until  time.Time `json:"until"`
}

var (
	envelopes = store.Table[Envelope]{Kind: "message", Index: func(e *Envelope) store.Index {
		return store.Index{ID: strconv.FormatInt(e.Number, 10), Key: e.Topic, Due: e.Until}
	}}
	bookmarks = store.Table[bookmark]{Kind: "bookmark", Index: func(b *bookmark) store.Index { return store.Index{ID: b.ID, Due: b.Until} }}
)

// Post stores a message for every run that lives now, and gives it its number.
func Post(tx *store.Tx, e *Envelope, retention time.Duration) {
	e.Number, e.Time, e.Until = tx.Serial()+1, tx.Now, tx.Now.Add(retention)
	envelopes.Put(tx, e)
}

// Erase removes the messages whose retention has ended, and the bookmarks of expired runs.
func Erase(ctx context.Context, s *store.Store) error {
	return errors.Join(envelopes.EraseDue(ctx, s), bookmarks.EraseDue(ctx, s))
}
