package testbed

import (
	"cmp"
	"io"
	"net/http"
	"strings"
	"testing"
)

// Request sends one request, such as "GET /api/v1/runs", with a bearer token
// unless that is "". headers are names and values in turn.
func (s *Server) Request(t testing.TB, token, route, body string, headers ...string) Response {
	method, path, _ := strings.Cut(route, " ")
	req, err := http.NewRequestWithContext(t.Context(), method, s.URL+path, strings.NewReader(body))
	if err != nil {
		return Response{Body: err.Error()}
	}
	if token != "" {
		req.Header.Set("Authorization", "Bearer "+token)
	}
	for i := 0; i < len(headers); i += 2 {
		req.Header.Set(headers[i], headers[i+1])
	}
	req.Host = cmp.Or(req.Header.Get("Host"), req.Host)
	resp, err := http.DefaultTransport.RoundTrip(req)
	if err != nil {
		return Response{Body: err.Error()}
	}
	defer resp.Body.Close()
	text, _ := io.ReadAll(resp.Body) // a test sees that it is cut short
	return Response{resp.StatusCode, resp.Header, string(text)}
}
