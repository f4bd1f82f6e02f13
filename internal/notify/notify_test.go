package notify

import (
	"context"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"

	"github.com/writ/writ/internal/config"
	"github.com/writ/writ/internal/secret"
	"github.com/writ/writ/internal/store"
)

func TestAMessageCutShortByClosingIsDueAtOnce(t *testing.T) {
	serving, closeNode := context.WithCancel(t.Context())
	defer closeNode()
	var tries atomic.Int64
	first := make(chan struct{})
	receiver := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {
		if tries.Add(1) == 1 {
			closeNode()
			<-first
		}
	}))
	defer receiver.Close()
	defer close(first)
	s, err := store.Open(t.Context(), store.Options{Dir: t.TempDir()})
	if err != nil {
		t.Fatal(err)
	}
	defer s.Close()
	c := &config.Config{Notify: []config.Channel{{Webhook: secret.Template(receiver.URL), Secret: "dummy-secret"}}}
	err = s.Write(t.Context(), func(tx *store.Tx) error {
		Queue(tx, c, config.OnIncidents, Message{ID: "i-1"})
		return nil
	})
	if err != nil {
		t.Fatal(err)
	}
	_ = Deliver(serving, s, new(secret.Vault))
	if err := Deliver(t.Context(), s, new(secret.Vault)); err != nil || tries.Load() != 2 {
		t.Errorf("%d tries, %v", tries.Load(), err)
	}
}
