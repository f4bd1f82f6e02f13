package test

import (
	"regexp"
	"testing"

	"github.com/writ/writ/internal/testbed"
	"github.com/writ/writ/internal/testbed/mockmcp"
)

func TestActionsAskBeforeAndReportAfter(t *testing.T) {
	t.Parallel()
	p, a := behindDoor(t, mockmcp.New("echo"), `
approvals: {hold: 0s}
filters: [{name: people, detect: [email], on: [results]}]
tools:
  shop_lookup: {risk: read, schema: {type: object, required: [id]}}
  shop_pay: {risk: critical}`)
	post := func(path, body string) string { return a.Post("/v1/actions"+path, body).String() }
	field := func(name, reply string) string {
		match := regexp.MustCompile(`"` + name + `":"([^"]+)"`).FindStringSubmatch(reply)
		if match == nil {
			t.Fatalf("no %s in %s", name, reply)
		}
		return match[1]
	}
	reply := post("", `{"tool":"shop_lookup","arguments":{"id":9007199254740995}}`)
	mustContain(t, reply, `HTTP 200`, `"verdict":"allow","arguments":{"id":9007199254740995}`)
	id := "/" + field("id", reply)
	other := &testbed.Agent{T: t, Grant: p.Grant("clerk"), URL: a.URL}
	testbed.Match(t, other.Post("/v1/actions"+id, `{"outcome":"ok"}`).String(), `^HTTP 404`)
	testbed.Match(t, post(id, `{"outcome":"fine"}`), `^HTTP 400`)
	mustContain(t, post(id, `{"outcome":"ok","result":{"owner":"ada@example.com"}}`), `"result":{"owner":"[masked:email]"}`)
	testbed.Match(t, post(id, `{"outcome":"failed"}`), `^HTTP 404`)
	if end := p.Finished(a.Run, 1)[0]; !end.Reported || end.Outcome != "ok" {
		t.Errorf("the end is %+v", end)
	}

	testbed.Match(t, post("", `{"tool":"shop_lookup"}`), `^HTTP 400 .*"verdict":"deny".*"rule":"schema"`)
	testbed.Match(t, post("", `{"tool":"shop_lookup","args":{}}`), `^HTTP 400 .*args`)
	testbed.Match(t, post("", `{"tool":"unknown"}`), `^HTTP 403 .*not among clerk's tools`)
	testbed.Match(t, post("", `{"tool":"shop_echo"}`), `^HTTP 403 .*through /mcp`)
	testbed.Match(t, a.Call("shop_lookup", `{"id":1}`), `^error: .*/v1/actions`)

	const pay = `{"tool":"shop_pay","arguments":{"amount":50}}`
	reply = post("", pay)
	mustContain(t, reply, `HTTP 403`, `"verdict":"pending"`)
	p.Run("approve", field("approval", reply), "--edit", `{"amount":5}`)
	reply = post("", pay)
	mustContain(t, reply, `"verdict":"allow","arguments":{"amount":5}`, `"notice":`)
	mustContain(t, post("/"+field("id", reply), `{"outcome":"ok","result":"paid"}`), `"result":"paid"`)
	testbed.Match(t, post("", pay), `^HTTP 403 .*already executed`)
	p.Run("audit", "verify")
}

func TestADamagedLedgerDoesNotKeepARunFromStopping(t *testing.T) {
	t.Parallel()
	p, a := behindDoor(t, mockmcp.New("echo"), "\ntools: {shop_lookup: {risk: read}}")
	mustContain(t, a.Post("/v1/actions", `{"tool":"shop_lookup"}`).Body, `"verdict":"allow"`)
	if _, err := (&branch{Project: p}).db("").ExecContext(t.Context(), `DELETE FROM events WHERE line LIKE '%"action.started"%'`); err != nil {
		t.Fatal(err)
	}
	p.Run("stop", "--all")
	mustContain(t, a.Call("shop_echo", "{}"), "the run has ended")
}
