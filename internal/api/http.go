package api

import (
	"bytes"
	"context"
	"fmt"
	"net/http"
	"net/url"
	"reflect"
	"slices"
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/writ/writ/internal/config"
	"github.com/writ/writ/internal/identity"
	"github.com/writ/writ/internal/rawjson"
	"github.com/writ/writ/internal/secret"
)

// maxStrangersBody bounds what someone who is not signed in can have read.
const maxStrangersBody = 64 << 10

// Mount serves every operation under /api/v1. A GET takes its input from the
// path and the query, and a POST from the path and a JSON body.
func (s *Service) Mount(mux *http.ServeMux, authenticate func(*http.Request) (identity.Actor, error), baseURL func(*http.Request) string) {
	mux.HandleFunc("GET "+LoginCallback, serveLoginCallback)
	for _, e := range endpoints {
		mux.HandleFunc(e.Method+" "+e.Path, func(w http.ResponseWriter, r *http.Request) {
			client := Client{Service: s, baseURL: baseURL(r)}
			var body []byte
			var err error
			if e.Access == Anyone {
				r.Body = http.MaxBytesReader(w, r.Body, maxStrangersBody)
			} else {
				client.Actor, err = authenticate(r)
			}
			if err == nil {
				body, err = e.input(r)
			}
			if err == nil {
				body, err = e.serve(r.Context(), client, body)
			}
			if err != nil {
				Fail(w, &Error{Status(err), s.Gate.Vault.Redact(err.Error())})
			} else {
				reply(w, http.StatusOK, body)
			}
		})
	}
}

// Fail answers a request with an error, as the API does.
func Fail(w http.ResponseWriter, err error) {
	status := Status(err)
	if status == http.StatusUnauthorized && w.Header().Get("WWW-Authenticate") == "" {
		w.Header().Set("WWW-Authenticate", "Bearer")
	}
	reply(w, status, rawjson.Marshal(Error{status, err.Error()}))
}

func reply(w http.ResponseWriter, status int, body []byte) {
	w.Header().Set("Content-Type", "application/json")
	w.Header().Set("Cache-Control", "no-store")
	w.Header().Set("X-Content-Type-Options", "nosniff")
	w.WriteHeader(status)
	_, _ = w.Write(append(body, '\n'))
}

// InPath reports whether a field of the input is a part of the endpoint's path.
func (e *Endpoint) InPath(field string) bool { return strings.Contains(e.Path, "{"+field+"}") }

// input gathers a request's input into one JSON object.
func (e *Endpoint) input(r *http.Request) ([]byte, error) {
	body, err := rawjson.ReadAll(r.Body, r.ContentLength)
	if err != nil {
		return nil, err
	}
	var in rawjson.Object
	if len(bytes.TrimSpace(body)) > 0 {
		if in, err = rawjson.Parse(body); err != nil {
			return nil, fmt.Errorf("%w: %w", ErrInvalid, err)
		}
	}
	query, known := r.URL.Query(), []string{}
	for _, f := range config.Fields(e.In) {
		known = append(known, f.Name)
		switch value := query.Get(f.Name); {
		case e.InPath(f.Name):
			in = in.With(f.Name, rawjson.Quote(r.PathValue(f.Name)))
		case value == "":
		case slices.Contains([]reflect.Kind{reflect.Bool, reflect.Int, reflect.Int64}, f.Type.Kind()) && jsontext.Value(value).IsValid():
			in = in.With(f.Name, []byte(value))
		default:
			in = in.With(f.Name, rawjson.Quote(value))
		}
	}
	for name := range query {
		if !slices.Contains(known, name) {
			return nil, fmt.Errorf("%w: %s", ErrInvalid, config.Unknown("parameter", name, known))
		}
	}
	return in.Bytes(), nil
}

func (op Op[In, Out]) serveJSON(ctx context.Context, c Client, input []byte) ([]byte, error) {
	var in In
	if err := json.Unmarshal(input, &in, json.RejectUnknownMembers(true)); err != nil {
		return nil, fmt.Errorf("%w: %w", ErrInvalid, err)
	}
	out, err := op.Call(ctx, c, in)
	if err != nil {
		return nil, err
	}
	return rawjson.Marshal(out), nil
}

// A Remote is another node's API.
type Remote struct {
	URL   string
	HTTP  *http.Client
	Token func(context.Context) (secret.Secret, error)
}

func (op Op[In, Out]) callRemote(ctx context.Context, remote *Remote, in In) (out Out, err error) {
	req, err := op.request(ctx, remote.URL, rawjson.Marshal(in))
	if err != nil {
		return out, err
	}
	if op.Access != Anyone {
		token, err := remote.Token(ctx)
		if err != nil {
			return out, err
		}
		req.Header.Set("Authorization", "Bearer "+token.Reveal())
	}
	resp, err := remote.HTTP.Do(req)
	if err != nil {
		return out, err
	}
	defer resp.Body.Close()
	if resp.StatusCode == http.StatusOK {
		err = json.UnmarshalRead(resp.Body, &out)
		return out, err
	}
	failure := new(Error)
	if json.UnmarshalRead(resp.Body, failure) != nil || failure.Message == "" {
		failure = &Error{resp.StatusCode, fmt.Sprintf("%s answered %s; is that a writ node that serves people?", remote.URL, resp.Status)}
	}
	return out, failure
}

// request is the inverse of input.
func (e *Endpoint) request(ctx context.Context, base string, input []byte) (*http.Request, error) {
	in, err := rawjson.Parse(input)
	if err != nil {
		return nil, err
	}
	path, query := e.Path, url.Values{}
	for _, name := range in.Names() {
		value := string(in.Get(name))
		if value[0] == '"' {
			value = in.String(name)
		}
		if e.InPath(name) {
			path = strings.Replace(path, "{"+name+"}", url.PathEscape(value), 1)
		} else if e.Method == http.MethodGet {
			query.Set(name, value)
		}
	}
	if e.Method == http.MethodGet {
		path, input = strings.TrimSuffix(path+"?"+query.Encode(), "?"), nil
	}
	req, err := http.NewRequestWithContext(ctx, e.Method, strings.TrimRight(base, "/")+path, bytes.NewReader(input))
	if err == nil {
		req.Header.Set("Content-Type", "application/json")
	}
	return req, err
}
