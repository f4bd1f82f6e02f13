package test

import (
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base64"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/writ/writ/internal/api"
	"github.com/writ/writ/internal/audit"
	"github.com/writ/writ/internal/testbed"
)

const noHold = "approvals: {hold: 0s, trust_asserted: true}\n"

func TestPromiseWhatWasApprovedRunsAtMostOnce(t *testing.T) {
	t.Parallel()
	testbed.Engines(t, func(t *testing.T, database string) {
		b := newBranch(t, database, noHold)
		const args = `{"amount":9007199254740995,"to":"a"}`
		id := b.held("bank_refund", args)
		b.node.Kill()
		testbed.Match(t, b.Run("approve", id), `bank_refund \(critical\)`, `9007199254740995`, `for dana`, `way back`, id+` approved`)
		b.Fails(`already decided`, "approve", id)
		b.node = b.Serve()
		b.saw("refund", 0)

		// The same call, however it is spelt, joins the same record.
		race(20, func(int) testbed.Reply {
			return b.call("bank_refund", `{ "to": "\u0061", "amount": 9007199254740995.0 }`)
		})
		b.saw("refund", 1)
		if sent := string(b.bank.Calls("refund")[0].Args.Bytes()); sent != args {
			t.Errorf("the bank got %s, and %s was approved", sent, args)
		}
		b.runs("bank_refund", args, `already executed as a-`, `9007199254740995`)
		b.runs("approval_wait", fmt.Sprintf(`{"id":%q}`, id), `already executed`)
		b.saw("refund", 1)
		if other := b.held("bank_refund", `{"amount":9007199254740996,"to":"a"}`); other == id {
			t.Error("a different number joined the same approval")
		}
		testbed.Match(t, b.Run("audit", b.grant.Run), `bank_refund +ok, approved by `, `ledger verified`)
	})
}

func TestAnApprovalReachesAWaitingCall(t *testing.T) {
	t.Parallel()
	b := newBranch(t, "", "")
	replies := make([]chan testbed.Reply, 3)
	for i := range replies {
		replies[i] = make(chan testbed.Reply, 1)
		go func() { replies[i] <- b.call("bank_revoke", ref(i)) }()
		testbed.Eventually(t, "it is held", func() bool { return len(testbed.Lines[api.Approval](b.Project, "approvals")) == i+1 })
	}
	waiting := testbed.Lines[api.Approval](b.Project, "approvals")
	b.Run("approve", waiting[1].ID)
	if reply := <-replies[1]; !reply.OK {
		t.Fatal(reply.Text)
	}
	b.Run("reject", waiting[0].ID, waiting[2].ID, "-m", "not today")
	for _, i := range []int{0, 2} {
		if reply := <-replies[i]; reply.OK || !strings.Contains(reply.Text, "not today") {
			t.Errorf("call %d: %+v", i, reply)
		}
	}
	for range 5 {
		b.refused("bank_revoke", ref(0), `rejected by \w+, and that stands for this run: not today`)
	}
	if calls := b.bank.Calls(""); len(calls) != 1 || calls[0].Args.String("ref") != "1" || len(testbed.Lines[api.Approval](b.Project, "approvals")) > 0 {
		t.Errorf("the bank saw %v", calls)
	}
}

func TestEditsAreJudgedAsNewCalls(t *testing.T) {
	t.Parallel()
	b := newBranch(t, "", noHold+`rules:
  - {name: not-to-mallory, tools: [bank_refund], when: args.to == "mallory", effect: deny}
  - {name: four-eyes, tools: [bank_refund], when: args.amount > 60, effect: ask, approval: {role: finance, count: 2}}
  - {name: as-is, tools: [bank_revoke], effect: ask, approval: {decisions: [approve, reject]}}
limits:
  - {name: refunds, tools: [bank_refund], sum: args.amount, max: 100}
`)
	id := b.held("bank_refund", `{"amount":50,"to":"a"}`)
	b.Fails(`\(schema\)`, "approve", id, "--edit", `{"amount":"all","to":"a"}`)
	b.Fails(`\(not-to-mallory\)`, "approve", id, "--edit", `{"amount":50,"to":"mallory"}`)
	b.Fails(`\(refunds\).*limit of 100`, "approve", id, "--edit", `{"amount":5000,"to":"a"}`)
	b.Run("approve", id, "--edit", `{"amount":10,"to":"b"}`)
	b.runs("bank_refund", `{"amount":50,"to":"a"}`, `changed the arguments`, `"to":"b"`)
	if calls := b.bank.Calls("refund"); len(calls) != 1 || calls[0].Args.String("to") != "b" {
		t.Fatalf("the bank saw %v", calls)
	}
	b.Fails(`allows only`, "approve", b.held("bank_revoke", ref(1)), "--edit", ref(2))

	// Two people means two, and neither is the run's own. An edit clears the votes.
	const large = `{"amount":70,"to":"a"}`
	id = b.held("bank_refund", large)
	b.Fails(`may not decide`, "approve", id)
	b.Fails(`may not decide`, "approve", id, "--as", "dana")
	testbed.Match(t, b.Run("approve", id, "--as", "lee"), `still needs 1 with the role finance`)
	b.Fails(`approved .* already`, "approve", id, "--as", "LEE")
	testbed.Match(t, b.Run("approve", id, "--as", "sam", "--edit", `{"amount":80,"to":"a"}`), `still needs 1`)
	b.held("bank_refund", large)
	b.Run("approve", id, "--as", "lee")
	b.runs("approval_wait", fmt.Sprintf(`{"id":%q}`, id), `"amount":80`)
	b.saw("refund", 2)
}

func TestApprovalsAreCheckedAgainAfterTheWait(t *testing.T) {
	t.Parallel()
	b := newBranch(t, "", "approvals: {hold: 0s}\nrules:\n  - {name: brief, tools: [bank_revoke], effect: ask, approval: {expires: 1s}}\n")
	lapsing := b.held("bank_revoke", ref(1))
	testbed.Eventually(t, "it expires", func() bool { return b.state(lapsing) == "expired" })
	b.Fails(`has expired`, "approve", lapsing)
	b.Fails(`not found`, "approve", "ap-0000000000000000")
	b.refused("approval_wait", fmt.Sprintf(`{"id":%q}`, lapsing), `expired`)

	denied, raised, stopped := b.held("bank_refund", ref("denied")), b.held("bank_refund", ref("raised")), b.held("bank_refund", ref("stopped"))
	b.Fails(`does not count`, "approve", denied, "--as", "dana")
	b.Run("approve", denied, raised, stopped)
	b.configure(`approvals: {hold: 0s}
rules:
  - {name: no, tools: [bank_refund], when: args.ref == "denied", effect: deny}
  - {name: more, tools: [bank_refund], when: args.ref == "raised", effect: ask, approval: {role: finance}}
`)
	b.Run("apply")
	b.refused("bank_refund", ref("denied"), `refused by policy \(no\)`)
	b.refused("bank_refund", ref("raised"), `pending approval `+raised, `role finance`)
	other := b.Grant("teller")
	testbed.Match(t, other.Call(t.Context(), b.node, "approval_wait", fmt.Sprintf(`{"id":%q}`, stopped)).Text, `no approval of that id`)
	b.Run("stop", b.grant.Run)
	b.refused("bank_refund", ref("stopped"), `ended`)
	if states := b.state(denied) + " " + b.state(stopped); states != "skipped cancelled" {
		t.Errorf("the requests are %s", states)
	}
	b.saw("", 0)
}

func TestQuestionsAndResponses(t *testing.T) {
	t.Parallel()
	b := newBranch(t, "", noHold)
	const question = `{"question":"Which account?\u202e"}`
	id := b.held("ask_human", question)
	testbed.Match(t, b.Run("approvals", id), `Which account\?\\u202e`)
	b.Fails(`allows only`, "approve", id)
	b.Run("respond", id, "-m", "the second", "--as", "dana")
	b.runs("ask_human", question, `dana answered: the second`)

	b.Run("respond", b.held("bank_revoke", ref(1)), "-m", "try pay")
	b.refused("bank_revoke", ref(1), `not executed.*try pay`)
	b.saw("", 0)
}

func TestALostReplyIsUnknownAndNeverRetried(t *testing.T) {
	t.Parallel()
	b := newBranch(t, "", noHold)
	b.bank.Misbehave(func(testbed.BankCall) testbed.Fault { return testbed.Drop })
	b.refused("bank_pay", ref(1), `unknown`)
	id := b.held("bank_refund", ref(2))
	b.Run("approve", id)
	b.refused("bank_refund", ref(2), `unknown`)
	b.bank.Misbehave(nil)
	b.refused("bank_pay", ref(1), `writ resolve a-`)
	b.refused("bank_refund", ref(2), `writ resolve a-`)
	b.saw("", 2)
	testbed.Match(t, b.Run("incidents"), `unknown outcome +teller`)

	b.Run("resolve", id, "--outcome", "ok")
	b.refused("bank_refund", ref(2), `already executed`)
	b.Run("resolve", b.events("--outcome", "unknown", "--tool", "bank_pay")[0].Action, "--outcome", "failed")
	b.Run("approve", b.held("bank_pay", ref(1))) // the incident has lowered the agent to supervised
	b.runs("bank_pay", ref(1))
	b.saw("", 3)
}

func TestTheToolsClockStartsAtDispatch(t *testing.T) {
	t.Parallel()
	b := newBranch(t, "", "contracts: [refund.yaml]\n", "refund.yaml", `action_type: bank_refund
risk_class: high
execution: {timeout_seconds: 1, retry: 1}
bind: {idempotency_key: key}
`)
	var once sync.Once
	b.bank.Misbehave(func(testbed.BankCall) (fault testbed.Fault) {
		once.Do(func() { fault = testbed.Drop })
		return fault
	})
	done := make(chan testbed.Reply)
	go func() { done <- b.call("bank_refund", `{"key":"the agent's own"}`) }()
	testbed.Eventually(t, "it is held", func() bool { return len(testbed.Lines[api.Approval](b.Project, "approvals")) == 1 })
	time.Sleep(1200 * time.Millisecond)
	request := testbed.Lines[api.Approval](b.Project, "approvals")[0]
	b.Run("approve", request.ID)
	if reply := <-done; !reply.OK {
		t.Fatal(reply.Text)
	}
	b.saw("refund", 2)
	for _, call := range b.bank.Calls("refund") {
		if call.Args.String("key") != request.Action {
			t.Errorf("a try had the key %q, want the action's id", call.Args.String("key"))
		}
	}
}

func TestNotificationsAreSignedAndRetried(t *testing.T) {
	t.Parallel()
	var mu sync.Mutex
	got, tries := map[string]string{}, 0
	receiver := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		mac := hmac.New(sha256.New, []byte("dummy-webhook-secret"))
		fmt.Fprintf(mac, "%s.%s.%s", r.Header.Get("Webhook-Id"), r.Header.Get("Webhook-Timestamp"), body)
		mu.Lock()
		defer mu.Unlock()
		if tries++; tries <= 2 {
			w.WriteHeader(http.StatusBadGateway)
		} else if r.URL.Path == "/slack" || r.Header.Get("Webhook-Signature") == "v1,"+base64.StdEncoding.EncodeToString(mac.Sum(nil)) {
			got[r.URL.Path] += string(body)
		}
	}))
	defer receiver.Close()
	b := newBranch(t, "", noHold+fmt.Sprintf(`url: https://writ.example.com
notify:
  - {webhook: %q, secret: "${HOOK_SECRET}"}
  - {slack: "${file:slack}"}
`, receiver.URL+"/hook"), "slack", receiver.URL+"/slack\r\n")
	id := approvalID.FindString(b.refused("bank_refund", ref("private"), `writ approve ap-`, `https://writ.example.com/approvals/ap-`))
	b.Run("incidents", "open", "--run", b.grant.Run, "-m", "<!channel> look")
	testbed.Eventually(t, "all four arrive", func() bool {
		mu.Lock()
		defer mu.Unlock()
		return strings.Contains(got["/hook"], id) && strings.Contains(got["/hook"], "incident.opened") &&
			strings.Contains(got["/slack"], "/approvals/"+id) && strings.Contains(got["/slack"], "&lt;!channel&gt;")
	})
	mu.Lock()
	defer mu.Unlock()
	if strings.Contains(fmt.Sprint(got), "private") {
		t.Errorf("a notification quotes the arguments: %v", got)
	}
}

func TestHooksOnlyNarrow(t *testing.T) {
	t.Parallel()
	service := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		for word, reply := range map[string]string{"veto": `{"verdict":"deny","reason":"vetoed"}`, "doubt": `{"verdict":"ask"}`, "mumble": `{}`} {
			if strings.Contains(string(body), word) {
				fmt.Fprint(w, reply)
				return
			}
		}
		if strings.Contains(string(body), "dawdle") {
			<-r.Context().Done()
		}
		fmt.Fprint(w, `{"verdict":"allow"}`)
	}))
	defer service.Close()
	b := newBranch(t, "", noHold+fmt.Sprintf(`hooks:
  - {name: screen, tools: [bank_pay, bank_refund], url: %q, timeout: 2s}
  - name: scrub
    on: after
    tools: [bank_balance]
    timeout: 30s
    command: [sh, -c, 'grep -q crash && exit 1; echo "{\"verdict\":\"allow\",\"redact\":[\"1234\"]}"']
`, service.URL))
	b.runs("bank_pay", ref("fine"))
	b.refused("bank_pay", ref("veto"), `\(screen\): vetoed`)
	b.refused("bank_pay", ref("mumble"), `\(screen\)`)
	b.refused("bank_pay", ref("dawdle"), `did not answer within 2s`)
	b.held("bank_refund", ref("the hook allows, and the table still asks"))
	b.Run("approve", b.held("bank_pay", ref("doubt")))
	b.runs("bank_pay", ref("doubt"))
	b.saw("", 2)
	b.runs("bank_balance", ref("pin 1234"), `pin \[redacted\]`)
	b.refused("bank_balance", ref("crash"), `executed, but the result is refused by policy \(scrub\)`)
}

func TestAnApprovedCallNeedsACaller(t *testing.T) {
	t.Parallel()
	b := newBranch(t, "", "")
	ctx, leave := context.WithCancel(t.Context())
	gone := make(chan testbed.Reply)
	go func() { gone <- b.grant.Call(ctx, b.node, "bank_refund", ref(1)) }()
	testbed.Eventually(t, "it is held", func() bool { return len(testbed.Lines[api.Approval](b.Project, "approvals")) == 1 })
	b.node.Kill()
	leave()
	<-gone
	b.node = b.Serve()
	id := testbed.Lines[api.Approval](b.Project, "approvals")[0].ID
	b.Run("approve", id)
	b.runs("bank_balance", ref(1))
	if b.saw("refund", 0); b.state(id) != "approved" {
		t.Errorf("the request is %s", b.state(id))
	}
}

func TestACallsOwnChargeDoesNotFailItsPostcondition(t *testing.T) {
	t.Parallel()
	b := newBranch(t, "", "    limits: {concurrency: 1, calls: 1}\ncontracts: [pay.yaml]\n", "pay.yaml", `action_type: bank_pay
risk_class: low
postconditions: [booked]
bind:
  conditions:
    booked: {tool: bank_balance, when: answer.ref == args.ref}
`)
	b.runs("bank_pay", ref("rent"))
	b.saw("balance", 1)
	b.refused("bank_pay", ref("again"), `limits.calls`)
}

func TestARacingCallersRefusalDoesNotHideThatTheActionRan(t *testing.T) {
	t.Parallel()
	b := newBranch(t, "", "approvals: {hold: 1s}\n")
	b.bank.Misbehave(func(testbed.BankCall) testbed.Fault { return testbed.Drop })
	b.Run("approve", b.held("bank_refund", ref(1)))
	race(20, func(int) testbed.Reply { return b.call("bank_refund", ref(1)) })
	b.saw("refund", 1)
	if first := testbed.Lines[audit.Receipt](b.Project, "audit", b.grant.Run)[0].Lines[0]; first.Outcome != "unknown" {
		t.Errorf("the receipt says %s", first.Outcome)
	}
}
