package tool

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/writ/writ/internal/action"
	"github.com/writ/writ/internal/config"
	"github.com/writ/writ/internal/gate"
	"github.com/writ/writ/internal/mcp"
	"github.com/writ/writ/internal/rawjson"
	"github.com/writ/writ/internal/upstream"
)

// heartbeat is how often a silent call shows that it lives. Clients give up after 60 s.
const heartbeat = 10 * time.Second

// A peer is the agent's side of one action. For a modern client that may span
// several requests: each request for input ends one, and its answer starts the next.
type peer struct {
	// tool is what the agent called. action is what is dispatched, and server where to.
	tool, server string
	action       action.Action
	// current is the request that the agent has open, or had last.
	current    atomic.Pointer[exchange]
	dispatched atomic.Bool

	// These are set only if the action can span requests.
	subject  string
	cancel   context.CancelFunc
	floor    chan struct{} // held by the one question that is out
	question chan []byte
	answers  chan rawjson.Object
	done     chan reply
}

type reply struct {
	result []byte
	err    error
}

type peerKey struct{}

func peerOf(ctx context.Context) *peer {
	p, _ := ctx.Value(peerKey{}).(*peer)
	return p
}

// converse runs an action with the agent as its peer.
func (x *exchange) converse(ctx context.Context, tool string, act func(context.Context) ([]byte, error)) ([]byte, error) {
	if x.modern && x.Params.Get("requestState") != nil {
		return x.resume(ctx)
	}
	p := &peer{tool: tool}
	p.current.Store(x)
	ctx = context.WithValue(ctx, peerKey{}, p)
	defer p.beat(x)()
	if !x.modern || !slices.ContainsFunc(x.capabilities.Names(), isInput) {
		return act(ctx)
	}
	p.subject = x.subject()
	p.floor, p.question, p.answers, p.done = make(chan struct{}, 1), make(chan []byte), make(chan rawjson.Object, 1), make(chan reply, 1)
	var lasting context.Context
	lasting, p.cancel = context.WithCancel(context.WithoutCancel(ctx))
	go func() {
		defer p.cancel()
		result, err := act(lasting)
		p.done <- reply{result, err}
	}()
	return p.next(ctx)
}

func isInput(capability string) bool {
	return capability == "elicitation" || capability == "sampling" || capability == "roots"
}

// subject is what a request is about, which must stay the same from round to round.
func (x *exchange) subject() string {
	args, _ := rawjson.Decode(x.Params.Get("arguments"))
	return x.gate.Digest(rawjson.AppendCanonical(fmt.Appendf(nil, "%q %q %q %q", x.server, x.Method, x.Params.String("name"), x.Params.String("uri")), args))
}

// resume gives the agent's answers to the action that waits for them. A state works once.
func (x *exchange) resume(ctx context.Context) ([]byte, error) {
	answers, err := x.Params.Object("inputResponses")
	if err != nil {
		return nil, invalid("%v", err)
	}
	key := runKey{x.run.Run(), x.Params.String("requestState")}
	p := x.conversations.get(key)
	if p == nil || p.subject != x.subject() || !x.conversations.remove(key, p) {
		return nil, invalid("no call on this node is waiting under this requestState: it is used, altered, or its call has ended")
	}
	p.current.Store(x)
	defer p.beat(x)()
	p.answers <- answers
	return p.next(ctx)
}

// next waits for the action's next question, or its end.
func (p *peer) next(ctx context.Context) ([]byte, error) {
	select {
	case question := <-p.question:
		return question, nil
	case r := <-p.done:
		return r.result, r.err
	case <-ctx.Done():
		p.cancel()
		r := <-p.done
		return r.result, r.err
	}
}

// beat keeps a request from timing out at the client, until stop is called.
func (p *peer) beat(x *exchange) (stop func() bool) {
	stopped := make(chan struct{})
	timer := time.AfterFunc(heartbeat, func() {
		for n := 1; ; n++ {
			if p.dispatched.Load() || x.meta.Get("progressToken") == nil {
				x.out.send(nil)
			} else { // progress must grow, and the server's own is still to come
				x.out.send(mcp.Request(nil, mcp.Progress, fmt.Appendf(nil, `{"progressToken":%s,"progress":%de-6,"message":"waiting"}`, x.meta.Get("progressToken"), n)))
			}
			select {
			case <-stopped:
				return
			case <-time.After(heartbeat):
			}
		}
	})
	return func() bool {
		close(stopped)
		return timer.Stop()
	}
}

// attach makes the agent the peer of a request to a server. The server is told only of what may be relayed.
func (p *peer) attach(r *upstream.Request, a action.Action, server string) {
	x := p.current.Load()
	p.action, p.server = a, server
	p.dispatched.Store(true)
	r.Peer, r.Meta, r.Progress, r.LogLevel = p, x.meta, x.meta.Get("progressToken") != nil, x.logLevel()
	for _, name := range x.meta.Names() {
		if name == "progressToken" || strings.HasPrefix(name, mcp.MetaPrefix) {
			r.Meta = r.Meta.Without(name)
		}
	}
	var relayed rawjson.Object
	if modes := x.capabilities.Get("elicitation"); modes != nil {
		relayed = relayed.With("elicitation", modes)
	}
	if kinds := x.capabilities.Get("sampling"); kinds != nil && x.run.Judge().Offers(action.Action{Door: action.Sampling, Tool: server}) {
		relayed = relayed.With("sampling", kinds)
	}
	r.Capabilities = relayed.Bytes()
}

// Notify relays progress under the agent's own token, and log messages at the level that it asked for.
func (p *peer) Notify(method string, params rawjson.Object) {
	x := p.current.Load()
	if token := x.meta.Get("progressToken"); method == mcp.Progress && token != nil {
		params = params.With("progressToken", token)
	} else if least := slices.Index(logLevels, x.logLevel()); method != mcp.Log || least < 0 || slices.Index(logLevels, params.String("level")) < least {
		return
	}
	if text, err := p.screen(params); err == nil {
		x.out.send(mcp.Request(nil, method, text.Bytes()))
	}
}

// screen redacts and filters what a server says during a call, as the gate does its result.
func (p *peer) screen(said rawjson.Object) (rawjson.Object, error) {
	x := p.current.Load()
	s := x.run.Judge().Screen(p.action, config.Results, x.gate.Vault.RedactJSON(said.Bytes()))
	if s.Refusal != nil {
		return rawjson.Object{}, s.Refusal.Refusal()
	}
	return rawjson.ParseReply(s.Text)
}

// Ask relays a server's requests for input: elicitation as it is, sampling through
// the gate. Whatever the agent says of its roots, the server hears that there are none.
func (p *peer) Ask(ctx context.Context, requests rawjson.Object) (answers rawjson.Object, err error) {
	x := p.current.Load()
	if requests, err = p.screen(requests); err != nil {
		return answers, err
	}
	var own rawjson.Object // writ's answers
	relay := func(ctx context.Context) (err error) {
		answers, err = p.ask(ctx, requests)
		return err
	}
	for _, key := range requests.Names() {
		request, _ := requests.Object(key)
		params, _ := request.Object("params")
		switch method := request.String("method"); {
		case method == mcp.ListRoots:
			if own = own.With(key, []byte(`{"roots":[]}`)); x.capabilities.Get("roots") == nil {
				requests = requests.Without(key)
			}
		case method == mcp.Elicit && !canElicit(x.capabilities, cmp.Or(params.String("mode"), "form")):
			own, requests = own.With(key, []byte(`{"action":"cancel"}`)), requests.Without(key)
		case method == mcp.Sample && x.capabilities.Get("sampling") != nil:
			relay = p.gated(params, relay)
		case method != mcp.Elicit:
			return answers, errors.New("the server asked for input that the client cannot give")
		}
	}
	err = relay(ctx)
	for _, key := range own.Names() {
		answers = answers.With(key, own.Get(key))
	}
	return answers, err
}

// gated makes relay an action at the sampling door. Its arguments leave the prompt out, since they are kept.
func (p *peer) gated(params rawjson.Object, relay func(context.Context) error) func(context.Context) error {
	return func(ctx context.Context) (failure error) {
		x := p.current.Load()
		a := action.Action{Door: action.Sampling, Tool: p.server, Args: params.Without("messages").Without("systemPrompt").Bytes()}
		_, err := x.gate.Pass(ctx, x.run, &gate.Call{Action: a, Do: func(ctx context.Context, _ gate.Dispatch) action.Result {
			if failure = relay(ctx); failure != nil {
				return action.Result{Outcome: action.Failed}
			}
			return action.Result{Outcome: action.OK}
		}})
		return cmp.Or(err, failure)
	}
}

func (p *peer) ask(ctx context.Context, requests rawjson.Object) (answers rawjson.Object, _ error) {
	x := p.current.Load()
	if x.modern && len(requests.Names()) > 0 {
		return p.askInResult(ctx, requests)
	}
	for _, key := range requests.Names() {
		request, _ := requests.Object(key)
		answer, err := x.askOnStream(ctx, request)
		if err != nil {
			return answers, err
		}
		answers = answers.With(key, answer)
	}
	return answers, nil
}

// askInResult ends a modern client's request with the questions, and waits for the request that answers them.
func (p *peer) askInResult(ctx context.Context, requests rawjson.Object) (none rawjson.Object, _ error) {
	select {
	case p.floor <- struct{}{}:
		defer func() { <-p.floor }()
	case <-ctx.Done():
		return none, context.Cause(ctx)
	}
	x := p.current.Load()
	given, _ := x.Params.Object("inputResponses")
	if x.Params.Get("requestState") == nil && !slices.ContainsFunc(requests.Names(), func(key string) bool { return given.Get(key) == nil }) {
		return given, nil // it answered in advance
	}
	key := runKey{x.run.Run(), rand.Text()}
	x.conversations.add(key, p)
	defer x.conversations.remove(key, p)
	question := rawjson.Object{}.With("resultType", rawjson.Quote("input_required")).With("inputRequests", requests.Bytes()).With("requestState", rawjson.Quote(key.id))
	for out := p.question; ; out = nil {
		select {
		case out <- question.Bytes():
		case answers := <-p.answers:
			return answers, nil
		case <-ctx.Done():
			return none, fmt.Errorf("the client did not give the input that the server asked for: %w", context.Cause(ctx))
		}
	}
}

// askOnStream sends a legacy client a request, and waits for its response.
func (x *exchange) askOnStream(ctx context.Context, request rawjson.Object) ([]byte, error) {
	key, answer := runKey{x.run.Run(), rand.Text()}, make(chan mcp.Message, 1)
	x.questions.add(key, answer)
	defer x.questions.remove(key, answer)
	params, _ := request.Object("params")
	if params.String("mode") == "url" && params.Get("elicitationId") == nil { // the modern era has none
		params = params.With("elicitationId", rawjson.Quote(key.id))
	}
	x.out.send(mcp.Request(rawjson.Quote(key.id), request.String("method"), params.Bytes()))
	select {
	case m := <-answer:
		if m.Error != nil {
			return nil, m.Error
		}
		return m.Result, nil
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
}
