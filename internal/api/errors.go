package api

import (
	"errors"
	"net/http"

	"github.com/writ/writ/internal/account"
	"github.com/writ/writ/internal/action"
	"github.com/writ/writ/internal/config"
	"github.com/writ/writ/internal/gate"
	"github.com/writ/writ/internal/identity"
	"github.com/writ/writ/internal/ledger"
	"github.com/writ/writ/internal/policy"
	"github.com/writ/writ/internal/rawjson"
	"github.com/writ/writ/internal/store"
)

// Errors of this package's own.
var (
	ErrInvalid         = errors.New("invalid request")
	ErrUnauthenticated = identity.ErrRejected
)

// An Error is a failed operation, as it crosses HTTP.
type Error struct {
	Status  int    `json:"status"`
	Message string `json:"error"`
}

func (e *Error) Error() string { return e.Message }

// Status is the one place that sorts errors. 400 is wrong usage or config.
func Status(err error) int {
	is := func(targets ...error) bool {
		for _, target := range targets {
			if errors.Is(err, target) {
				return true
			}
		}
		return false
	}
	remote, isRemote := errors.AsType[*Error](err)
	_, problems := errors.AsType[config.Problems](err)
	_, refused := errors.AsType[*action.Refusal](err)
	_, fault := errors.AsType[*ledger.Fault](err)
	_, tooLarge := errors.AsType[*http.MaxBytesError](err)
	switch {
	case isRemote:
		return remote.Status
	case problems, is(ErrInvalid, policy.ErrUnknownAgent, gate.ErrNoPolicy):
		return http.StatusBadRequest
	case is(ErrUnauthenticated):
		return http.StatusUnauthorized
	case refused, is(gate.ErrForbidden, policy.ErrNotPermitted, policy.ErrScene):
		return http.StatusForbidden
	case is(store.ErrNotFound):
		return http.StatusNotFound
	case fault, is(gate.ErrConflict, gate.ErrEnded):
		return http.StatusConflict
	case is(account.ErrBusy):
		return http.StatusTooManyRequests
	case tooLarge, is(rawjson.ErrTooLarge):
		return http.StatusRequestEntityTooLarge
	case is(store.ErrUnavailable, identity.ErrUnavailable):
		return http.StatusServiceUnavailable
	default:
		return http.StatusInternalServerError
	}
}
