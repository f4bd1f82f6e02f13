package web

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"strings"

	"github.com/writ/writ/internal/action"
	"github.com/writ/writ/internal/door"
	"github.com/writ/writ/internal/gate"
	"github.com/writ/writ/internal/launch"
	"github.com/writ/writ/internal/policy"
	"github.com/writ/writ/internal/rawjson"
	"github.com/writ/writ/internal/secret"
)

const (
	// maxBody is the largest request body. It is read whole, so that what is approved is what is sent.
	maxBody = 128 << 20
	// A run has only uploadsAtOnce bodies over smallBody in our memory. The others wait.
	smallBody, uploadsAtOnce = 256 << 10, 4
)

// ServeHTTP serves the proxy, and the local URLs.
func (d *Door) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	run, err := d.Gate.Authenticate(r.Context(), token(r))
	switch {
	case errors.Is(err, gate.ErrBadToken) && (r.URL.IsAbs() || r.Method == http.MethodConnect):
		w.Header().Set("Proxy-Authenticate", `Basic realm="writ"`)
		http.Error(w, err.Error(), http.StatusProxyAuthRequired)
		return
	case errors.Is(err, gate.ErrBadToken):
		w.Header().Set("WWW-Authenticate", `Basic realm="writ"`)
	case err == nil && r.Method == http.MethodConnect:
		err = d.tunnel(w, r, run)
	case err == nil:
		err = d.relay(w, r, run)
	}
	if err != nil {
		http.Error(w, "writ: "+err.Error(), door.Status(err))
	}
}

// token takes the run's token as a bearer token or a password. At a local URL, it may stand where the host's own would.
func token(r *http.Request) string {
	header := r.Header.Get("Proxy-Authorization")
	if header == "" && !r.URL.IsAbs() {
		header = r.Header.Get("Authorization")
	}
	carrier := &http.Request{Header: http.Header{"Authorization": {header}}}
	if _, password, ok := carrier.BasicAuth(); ok {
		return password
	}
	return door.Token(carrier)
}

// addressOf returns the URL that a request is for. A local URL stands for https, but for a host on loopback.
func addressOf(r *http.Request) string {
	if r.URL.IsAbs() {
		return r.URL.String()
	}
	rest := strings.TrimPrefix(r.URL.RequestURI(), launch.WebPath)
	host, _, _ := strings.Cut(rest, "/")
	target, _ := policy.ParseTarget(host, 443) // the policy refuses one that is not valid
	if ip, _ := netip.ParseAddr(target.Host); ip.IsLoopback() || target.Host == "localhost" {
		return "http://" + rest
	}
	return "https://" + rest
}

// relay passes one request through the gate. It returns an error only if nothing has been answered.
func (d *Door) relay(w http.ResponseWriter, r *http.Request, run *gate.Run) error {
	args := rawjson.Object{}.With("method", rawjson.Quote(r.Method)).With("url", rawjson.Quote(addressOf(r)))
	call := &gate.Call{Action: action.Action{Tool: policy.WebRequest}}
	if r.ContentLength < 0 || r.ContentLength > smallBody {
		done, err := d.uploads.Take(r.Context(), run, uploadsAtOnce)
		if err != nil {
			return err
		}
		defer done()
	}
	var body []byte
	if run.Judge().Offers(call.Action) {
		var err error
		if body, err = io.ReadAll(io.LimitReader(r.Body, maxBody+1)); err != nil || len(body) > maxBody {
			return d.Gate.Refuse(r.Context(), run, action.Action{Door: action.Web, Tool: policy.WebRequest},
				&action.Refusal{Cause: action.Invalid, Rule: policy.BySchema, Reason: "the body was cut short, or is over 128 MiB"})
		}
	}
	if len(body) > 0 {
		args = args.With("body", rawjson.Quote(fmt.Sprintf("%d bytes, SHA-256 %x", len(body), sha256.Sum256(body))))
	}
	call.Args = args.Bytes()
	var way *route
	var out *http.Request
	answered, whole := false, false
	call.Ready = func(ctx context.Context, decision *policy.Decision) (whose string, err error) {
		judged, _ := rawjson.Parse(decision.Args)
		u, found, whose, err := d.route(ctx, run, judged.String("url"))
		if way = found; err == nil {
			out, err = http.NewRequestWithContext(ctx, judged.String("method"), u.String(), bytes.NewReader(body))
		}
		return whose, err
	}
	call.Do = func(ctx context.Context, _ gate.Dispatch) (result action.Result) {
		out.Header = forwarded(r, way)
		resp, err := d.send(run, way, out.WithContext(ctx))
		if err != nil {
			return unreached(err)
		}
		defer resp.Body.Close()
		answered = true
		result.Outcome, result.Note = outcomeOf(resp)
		if result.Streamed, err = d.answer(w, r, resp, way); err != nil {
			result.Outcome, result.Note = action.Failed, result.Note+", cut short"
		}
		whole = err == nil
		return result
	}
	result, err := d.Gate.Pass(r.Context(), run, call)
	switch {
	case answered && !whole:
		panic(http.ErrAbortHandler) // so that the client does not take a part for the whole
	case answered:
		return nil
	case err == nil:
		http.Error(w, "writ: "+cmp.Or(action.TextOf(result.Body)+result.Notice, "it has been sent already"), http.StatusBadGateway)
	}
	return err
}

// unreached is the result of a request that got no answer. Only one that never connected surely had no effect.
func unreached(err error) action.Result {
	if failure, ok := errors.AsType[*net.OpError](err); ok && failure.Op == "dial" {
		return action.Text(action.Failed, err.Error())
	}
	return action.Text(action.Unknown, err.Error())
}

// dropHopHeaders takes out the headers that are for one connection only.
func dropHopHeaders(h http.Header) {
	for _, list := range h.Values("Connection") {
		for name := range strings.SplitSeq(list, ",") {
			h.Del(strings.TrimSpace(name))
		}
	}
	for _, name := range []string{"Connection", "Proxy-Connection", "Keep-Alive", "Proxy-Authenticate", "Proxy-Authorization", "Te", "Trailer", "Upgrade", "Expect"} {
		h.Del(name)
	}
}

func forwarded(r *http.Request, way *route) http.Header {
	h := r.Header.Clone()
	dropHopHeaders(h)
	// With these a server may take a read for something else.
	drop := []string{"X-Http-Method-Override", "X-Http-Method", "X-Method-Override"}
	if way.credential != nil { // the answer must come whole and plain, to be redacted
		drop = append(drop, "Accept-Encoding", "Range", "If-Range")
	}
	if user, password, _ := r.BasicAuth(); way.credential != nil || strings.Contains(h.Get("Authorization")+user+password, gate.TokenPrefix) {
		drop = append(drop, "Authorization")
	}
	for _, name := range drop {
		h.Del(name)
	}
	return h
}

// answer relays a response, and returns the digest of its body.
func (d *Door) answer(w http.ResponseWriter, r *http.Request, resp *http.Response, way *route) (digest []byte, err error) {
	dropHopHeaders(resp.Header)
	if to, err := resp.Location(); err == nil && !r.URL.IsAbs() && to.Host == resp.Request.URL.Host && to.Scheme == resp.Request.URL.Scheme {
		resp.Header.Set("Location", launch.WebPath+to.Host+to.RequestURI())
	}
	hash := sha256.New()
	var body io.WriteCloser = flusher{w}
	if way.credential != nil { // the host may echo the credential, or trade it for a session
		resp.Header.Del("Content-Length")
		resp.Header.Del("Set-Cookie")
		body = &redactor{vault: d.Gate.Vault, to: body}
	}
	for name, values := range resp.Header {
		for _, value := range values {
			w.Header().Add(name, d.Gate.Vault.Redact(value))
		}
	}
	w.WriteHeader(resp.StatusCode)
	if _, err = io.Copy(body, io.TeeReader(resp.Body, hash)); err == nil {
		err = body.Close()
	}
	return hash.Sum(nil), err
}

// A flusher passes each write on at once.
type flusher struct{ w http.ResponseWriter }

func (f flusher) Close() error { return nil }

func (f flusher) Write(p []byte) (int, error) {
	n, err := f.w.Write(p)
	return n, cmp.Or(err, http.NewResponseController(f.w).Flush())
}

// A redactor holds back the end of a stream, in which a secret may have begun.
type redactor struct {
	vault *secret.Vault
	to    io.Writer
	held  string
}

func (r *redactor) Write(p []byte) (int, error) {
	const longestSecret = 16 << 10
	text := r.vault.Redact(r.held + string(p))
	cut := max(0, len(text)-longestSecret)
	r.held = text[cut:]
	_, err := io.WriteString(r.to, text[:cut])
	return len(p), err
}

func (r *redactor) Close() error {
	_, err := io.WriteString(r.to, r.held)
	return err
}
