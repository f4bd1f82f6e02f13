// Package door holds what the doors share. A door turns one wire protocol's
// requests into calls for the gate, and knows how to carry them out. It decides nothing.
package door

import (
	"errors"
	"net/http"
	"strings"

	"github.com/writ/writ/internal/action"
	"github.com/writ/writ/internal/gate"
	"github.com/writ/writ/internal/rawjson"
	"github.com/writ/writ/internal/store"
)

// Token returns the credential that a request carries, or "".
func Token(r *http.Request) string {
	if scheme, token, _ := strings.Cut(r.Header.Get("Authorization"), " "); strings.EqualFold(scheme, "Bearer") {
		return strings.TrimSpace(token)
	}
	return r.Header.Get("X-Api-Key")
}

// Status returns the HTTP status for an error of the gate's, or of reading a request.
func Status(err error) int {
	refusal, refused := errors.AsType[*action.Refusal](err)
	switch {
	case errors.Is(err, gate.ErrBadToken), errors.Is(err, gate.ErrEnded):
		return http.StatusUnauthorized
	case errors.Is(err, rawjson.ErrTooLarge):
		return http.StatusRequestEntityTooLarge
	case errors.Is(err, store.ErrNotFound):
		return http.StatusNotFound
	case !refused || refusal.Cause == action.Unavailable:
		return http.StatusServiceUnavailable
	case refusal.Cause == action.Invalid:
		return http.StatusBadRequest
	case refusal.Cause == action.Spent:
		return http.StatusPaymentRequired
	case refusal.Cause == action.Throttled:
		return http.StatusTooManyRequests
	default:
		return http.StatusForbidden
	}
}
