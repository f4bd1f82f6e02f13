package upstream

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/writ/writ/internal/config"
	"github.com/writ/writ/internal/secret"
)

func TestOnlyAnIdlePersonsSessionIsDropped(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		pool := New(new(secret.Vault), t.TempDir())
		defer pool.Close()
		c := &config.Config{Servers: map[string]config.Server{"shop": {URL: "https://shop.example.com"}}}
		link := func(holder string) *server {
			l, err := pool.Link(c, "shop", Credential{Holder: holder})
			if err != nil {
				t.Fatal(err)
			}
			return l.server
		}
		shared, idle, busy := link(""), link("dana"), link("lee")
		time.Sleep(59 * time.Minute)
		link("lee")
		time.Sleep(2 * time.Minute)
		pool.DropIdle()
		synctest.Wait()
		if idle.ctx.Err() == nil || link("dana") == idle || link("") != shared || link("lee") != busy {
			t.Error("want dana's session ended, and the others kept")
		}
	})
}
