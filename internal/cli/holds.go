package cli

import (
	"context"
	"sync"
	"time"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/writ/writ/internal/api"
	"github.com/writ/writ/internal/ledger"
)

// noteHold tells the person at the terminal why nothing is happening.
func (a *app) noteHold(e ledger.Event) {
	a.notef("writ: %s waits for a person; see `writ approvals`, then `writ approve %s`", e.Tool, e.Approval)
}

// noteRemoteHolds notes each call of the person's that a remote node holds from now until stop, if its
// run is one of this command's. It is a courtesy, so whatever fails only leaves a note out.
func (a *app) noteRemoteHolds(ctx context.Context, client api.Client, ours func(run string) bool) (stop func()) {
	me, _ := api.Whoami.Call(ctx, client, api.None{})
	latest, err := api.Events.Call(ctx, client, api.EventsQuery{Person: me.Actor.Name, Newest: true, Paging: api.Paging{Limit: 1}})
	if err != nil { // a service key may not read the ledger
		return func() {}
	}
	query := api.EventsQuery{Person: me.Actor.Name, Type: ledger.ActionHeld, Paging: api.Paging{Cursor: latest.Next}}
	ctx, cancel := context.WithCancel(ctx)
	var watching sync.WaitGroup
	watching.Go(func() {
		for sleep(ctx, time.Second) {
			page, _ := api.Events.Call(ctx, client, query)
			query.Cursor = max(query.Cursor, a.noteHolds(page.Items, ours))
		}
	})
	return func() {
		cancel()
		watching.Wait()
	}
}

// noteHolds returns the seq of the last event.
func (a *app) noteHolds(lines []jsontext.Value, ours func(run string) bool) (last int64) {
	for _, line := range lines {
		e, err := ledger.Parse(line)
		if err == nil && ours(e.Run) {
			a.noteHold(e)
		}
		last = e.Seq
	}
	return last
}

// sleep reports whether the time passed before ctx ended.
func sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
		return true
	case <-ctx.Done():
		return false
	}
}
