package node

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"net/http"
	"os"
	"time"

	"github.com/writ/writ/internal/config"
	"github.com/writ/writ/internal/program"
	"github.com/writ/writ/internal/store"
)

// A sentCheckpoint is the last one that any node has sent, so that a quiet ledger sends none.
type sentCheckpoint struct {
	Note string    `json:"note"`
	At   time.Time `json:"at"`
}

var sentCheckpoints = store.Table[sentCheckpoint]{Kind: "sent checkpoint", Index: func(*sentCheckpoint) store.Index { return store.Index{ID: "last"} }}

// keepCheckpoint sends the latest checkpoint where the config says, if it is new
// and one is due. The last, when a node that served agents leaves, is always due.
func (n *Node) keepCheckpoint(ctx context.Context, last bool) error {
	p := n.Gate.Policy()
	if p == nil || p.Config.Checkpoints == nil {
		return nil
	}
	to, r := p.Config.Checkpoints, n.Store.Read(ctx)
	sent, err := sentCheckpoints.Latest(r, store.Query{})
	if err != nil || sent != nil && !last && time.Since(sent.At) < cmp.Or(to.Every, config.Seconds(60)).Time() {
		return err
	}
	note, err := r.Checkpoint()
	if err != nil || sent != nil && sent.Note == string(note) {
		return err
	}
	if to.File != "" {
		err = appendTo(p.Config.Abs(to.File), note)
	}
	if to.URL != "" {
		sending, cancel := context.WithTimeout(ctx, 5*time.Second)
		defer cancel()
		_, postErr := program.Service{Dir: p.Config.Dir(), URL: to.URL, Headers: to.Headers}.Post(sending, n.Vault, http.Header{"Content-Type": {"text/plain; charset=utf-8"}}, note)
		err = errors.Join(err, postErr)
	}
	if err != nil {
		slog.Warn("a checkpoint was not kept, and will be sent again", "error", n.Vault.Redact(err.Error()))
		return err
	}
	return n.Store.Write(ctx, func(tx *store.Tx) error {
		sentCheckpoints.Put(tx, &sentCheckpoint{string(note), tx.Now})
		return nil
	})
}

func appendTo(path string, data []byte) error {
	f, err := os.OpenFile(path, os.O_CREATE|os.O_WRONLY|os.O_APPEND, 0o644)
	if err != nil {
		return err
	}
	_, err = f.Write(data)
	return errors.Join(err, f.Sync(), f.Close())
}
