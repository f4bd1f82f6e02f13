package test

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"

	"github.com/writ/writ/internal/api"
	"github.com/writ/writ/internal/testbed"
)

// The node is killed at each step of an approved call. Hooks and the bank hold it there.
func TestAKillAtAnyStepEndsInATrueState(t *testing.T) {
	t.Parallel()
	for _, step := range []struct {
		name string
		// state is the request's in the end.
		state string
	}{
		{"before the request is stored", "executed"}, {"waiting", "executed"}, {"approved, with no caller", "executed"}, {"before the commit", "executed"},
		{"at the upstream", "unknown"}, {"before the end is stored", "unknown"}, {"after the end", "executed"},
	} {
		t.Run(step.name, func(t *testing.T) {
			t.Parallel()
			var b *branch
			var killed atomic.Bool
			reach := func(name string) {
				if name == step.name && !killed.Swap(true) {
					b.node.Kill()
				}
			}
			var approved atomic.Bool
			hooks := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				_, _ = io.Copy(io.Discard, r.Body)
				switch {
				case r.URL.Path == "/after":
					reach("before the end is stored")
				case approved.Load():
					reach("before the commit")
				default:
					reach("before the request is stored")
				}
				fmt.Fprint(w, `{"verdict":"allow"}`)
			}))
			t.Cleanup(hooks.Close)
			b = newBranch(t, "", noHold+fmt.Sprintf("hooks:\n  - {name: before, url: %s/before, timeout: 1m}\n  - {name: after, on: after, url: %[1]s/after, timeout: 1m}\n", hooks.URL))
			b.bank.Misbehave(func(testbed.BankCall) testbed.Fault {
				reach("at the upstream")
				return testbed.Answer
			})
			spare := b.Serve()
			call := func() testbed.Reply {
				if killed.Load() {
					return b.grant.Call(t.Context(), spare, "bank_refund", ref(1))
				}
				return b.call("bank_refund", ref(1))
			}

			call()
			reach("waiting")
			id := approvalID.FindString(call().Text)
			b.saw("", 0)
			b.Run("approve", id)
			approved.Store(true)
			reach("approved, with no caller")
			call()
			reach("after the end")
			testbed.Eventually(t, "it is "+step.state, func() bool {
				call()
				return b.state(id) == step.state
			})
			testbed.Match(t, call().Text, map[string]string{"executed": `already executed as a-`, "unknown": `writ resolve`}[step.state])
			if b.saw("", 1); !killed.Load() || len(testbed.Lines[api.Approval](b.Project, "approvals")) > 0 {
				t.Error("the step was not reached, or people are asked again")
			}
			testbed.Match(t, b.Run("audit", b.grant.Run), `bank_refund +`+map[string]string{"executed": "ok", "unknown": "unknown"}[step.state], `ledger verified`)
		})
	}
}

func TestAnApprovalGivenOnOneNodeRunsOnceOnTheOthers(t *testing.T) {
	t.Parallel()
	b := newBranch(t, testbed.Database(t), noHold)
	nodes := []*testbed.Server{b.Serve(), b.Serve()}
	id := b.held("bank_refund", ref(1))
	b.Run("approve", id, "--server", b.node.URL)
	race(40, func(i int) testbed.Reply { return b.grant.Call(t.Context(), nodes[i%2], "bank_refund", ref(1)) })
	if b.saw("refund", 1); b.state(id) != "executed" {
		t.Errorf("it is %s", b.state(id))
	}
}
