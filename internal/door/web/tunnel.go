package web

import (
	"context"
	"crypto/sha256"
	"fmt"
	"io"
	"net"
	"net/http"

	"github.com/writ/writ/internal/action"
	"github.com/writ/writ/internal/gate"
	"github.com/writ/writ/internal/launch"
	"github.com/writ/writ/internal/policy"
	"github.com/writ/writ/internal/rawjson"
)

// tunnel passes one connection through the gate. It returns an error only if nothing has been answered.
func (d *Door) tunnel(w http.ResponseWriter, r *http.Request, run *gate.Run) error {
	call := &gate.Call{Action: action.Action{Tool: policy.WebTunnel, Args: rawjson.Object{}.With("host", rawjson.Quote(r.URL.Host)).Bytes()}}
	var way *route
	opened := false
	call.Ready = func(ctx context.Context, decision *policy.Decision) (_ string, err error) {
		target, err := policy.ParseTarget(decision.Object, 0)
		if err == nil {
			way, err = find(ctx, target, run.Judge().Grants())
		}
		return "", err
	}
	call.Do = func(ctx context.Context, _ gate.Dispatch) action.Result {
		far, err := way.dial(ctx)
		if err != nil {
			return action.Text(action.Failed, err.Error())
		}
		defer far.Close()
		opened = true
		return join(ctx, w, far)
	}
	result, err := d.Gate.Pass(r.Context(), run, call)
	if opened {
		return nil
	} else if err == nil {
		http.Error(w, "writ: "+action.TextOf(result.Body)+result.Notice, http.StatusBadGateway)
	}
	return err
}

// join copies both ways until both sides have finished, or ctx ends.
func join(ctx context.Context, w http.ResponseWriter, far net.Conn) action.Result {
	near, from, err := launch.AcceptTunnel(w)
	if err != nil {
		return action.Text(action.Failed, err.Error())
	}
	hash := sha256.New()
	sent, received := launch.Join(ctx, near, from, far, io.TeeReader(far, hash))
	return action.Result{Outcome: action.OK, Streamed: hash.Sum(nil), Note: fmt.Sprintf("tunnel, %d bytes out and %d in", sent, received)}
}
