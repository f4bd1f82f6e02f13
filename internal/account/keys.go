package account

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/writ/writ/internal/action"
	"github.com/writ/writ/internal/gate"
	"github.com/writ/writ/internal/identity"
	"github.com/writ/writ/internal/ledger"
	"github.com/writ/writ/internal/mandate"
	"github.com/writ/writ/internal/secret"
	"github.com/writ/writ/internal/store"
)

const keyPrefix = "writ_key_"

// A Key lets a service start one agent, on the authority of the person who owns it. It holds no secret.
type Key struct {
	ID      string    `json:"id"`
	Agent   string    `json:"agent"`
	Owner   string    `json:"owner"`
	Tenant  string    `json:"tenant,omitzero"`
	Note    string    `json:"note,omitzero"`
	By      string    `json:"created_by"`
	Created time.Time `json:"created"`
	Expires time.Time `json:"expires,omitzero"`
	Revoked time.Time `json:"revoked,omitzero"`
}

// Keys returns the table of service keys.
func Keys() store.Table[Key] {
	return store.Table[Key]{Kind: "service key", Index: func(k *Key) store.Index { return store.Index{ID: k.ID} }}
}

// Actor returns whom the key's runs act for. It has no groups, since no sign-in would tell writ of their loss.
func (k *Key) Actor() identity.Actor {
	return identity.Actor{Name: k.Owner, Method: identity.Service, Tenant: k.Tenant, Via: k.ID}
}

// State says whether the key is live, revoked or expired.
func (k *Key) State() string {
	switch {
	case !k.Revoked.IsZero():
		return "revoked"
	case !k.Expires.IsZero() && !time.Now().Before(k.Expires):
		return "expired"
	}
	return "live"
}

func (k *Key) event(by identity.Actor, t ledger.Type) ledger.Event {
	e := gate.ActBy(by, t)
	e.Agent, e.Tenant, e.Credential, e.Note = k.Agent, k.Tenant, k.ID, "owned by "+k.Owner
	return e
}

// CreateKey fills in and stores a key, and returns its token, which is shown this once.
func (a *Accounts) CreateKey(ctx context.Context, by identity.Actor, k *Key) (secret.Secret, error) {
	k.ID, k.By = action.NewID("k"), by.Name
	err := a.gate.Store.Write(ctx, func(tx *store.Tx) error {
		k.Created = tx.Now
		Keys().Put(tx, k)
		tx.Append(k.event(by, ledger.KeyCreated))
		return nil
	})
	return secret.New(a.tokenOf(keyPrefix, k.ID)), err
}

// RevokeKey makes a key useless on every node, and ends the runs that it started.
func (a *Accounts) RevokeKey(ctx context.Context, by identity.Actor, id string) (k *Key, err error) {
	err = a.gate.Store.Write(ctx, func(tx *store.Tx) (err error) {
		if k, err = Keys().Get(tx.Reader, id); err != nil || !k.Revoked.IsZero() {
			return err
		}
		k.Revoked = tx.Now
		Keys().Put(tx, k)
		tx.Append(k.event(by, ledger.KeyRevoked))
		return a.endRuns(tx, k.Actor(), lapsed("its service key was revoked by "+by.Name))
	})
	return k, err
}

// IsKey reports whether a token is meant as a service key.
func IsKey(token string) bool { return strings.HasPrefix(token, keyPrefix) }

var errUnknownKey = fmt.Errorf("%w: this service key is not from here; `writ keys create` makes one", identity.ErrRejected)

func (a *Accounts) service(ctx context.Context, token string) (identity.Actor, error) {
	id, genuine := a.idOf(keyPrefix, token)
	if !genuine {
		return identity.Actor{}, errUnknownKey
	}
	k, err := liveKey(a.gate.Store.Read(ctx), id)
	if err != nil {
		return identity.Actor{}, err
	}
	return k.Actor(), nil
}

func liveKey(r store.Reader, id string) (*Key, error) {
	k, err := Keys().Get(r, id)
	if errors.Is(err, store.ErrNotFound) {
		return nil, errUnknownKey
	} else if err == nil && k.State() != "live" {
		return nil, fmt.Errorf("%w: the service key %s is %s", identity.ErrRejected, id, k.State())
	}
	return k, err
}

// Admit refuses a mandate whose key is for another agent, or whose key or sign-in ended since
// the request was authenticated. It is for [gate.Application].
func Admit(tx *store.Tx, m mandate.Mandate) error {
	switch actor := m.Terms().Actor; actor.Method {
	case identity.Service:
		k, err := liveKey(tx.Reader, actor.Via)
		if err == nil && k.Agent != m.Agent() {
			err = fmt.Errorf("%w: the service key %s starts only %s", gate.ErrForbidden, k.ID, k.Agent)
		}
		return err
	case identity.OIDC:
		s, err := signIns.Get(tx.Reader, actor.Via)
		if errors.Is(err, store.ErrNotFound) {
			return errSignedOut
		} else if err == nil && s.Due.After(s.Good) { // now that a run rests on it, it is watched
			s.Due = s.Good
			signIns.Put(tx, s)
		}
		return err
	default:
		return nil
	}
}
