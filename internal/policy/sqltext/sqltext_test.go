package sqltext

import (
	"fmt"
	"strings"
	"testing"
)

func TestStatementsAreJudgedWhole(t *testing.T) {
	for text, want := range map[string]string{
		"WITH nums(v) AS (SELECT 7) SELECT v FROM nums":                     "select read [] unfiltered",
		"/* delete */ -- drop\nSELECT 'delete' FROM t WHERE a":              "select read [t] filtered",
		"SELECT percentile_cont(0.5) WITHIN GROUP (ORDER BY x) FROM s.t":    "select read [s.t] unfiltered",
		"SELECT now() AT TIME ZONE 'UTC', extract(year FROM d), trim(' a')": "select read [] unfiltered",
		"WITH users AS (SELECT * FROM users) SELECT * FROM users":           "select read [users] unfiltered",
		"(WITH x AS (SELECT 1) SELECT * FROM x) UNION SELECT * FROM x":      "select read [x] unfiltered",
		"EXPLAIN SELECT 1": "explain read [] unfiltered",
		"SHOW work_mem":    "show read [] unfiltered",
		"WITH gone AS (DELETE FROM t RETURNING *) SELECT * FROM gone WHERE a": "select write [t] unfiltered",
		"SELECT 1; DROP TABLE s.a, b":                                         "mixed write [b s.a] unfiltered",
		"EXPLAIN ANALYZE UPDATE t SET a = 1":                                  "explain write [t] unfiltered",
		"SELECT * INTO copy FROM t":                                           "select write [copy t] unfiltered",
		"SELECT * FROM t FOR UPDATE":                                          "select write [t] unfiltered",
		"SELECT 1 UNION (SELECT a FROM t FOR SHARE)":                          "select write [t] unfiltered",
		"SELECT nextval('s')":                                                 "select write [] unfiltered",
		"SELECT ('s'::regclass).nextval":                                      "select write [] unfiltered",
		"SELECT p.pg_terminate_backend FROM unnest(ARRAY[1]) p":               "select write [] unfiltered",
		"SELECT e.key, (e.value)[1] FROM jsonb_each('{}') e":                  "select read [] unfiltered",
		"SELECT evil.count(1)":                                                "select write [] unfiltered",
		"UPDATE t SET a = (SELECT 1 FROM u WHERE b)":                          "update write [t u] unfiltered",
		"DELETE FROM t WHERE id = 1":                                          "delete write [t] filtered",
		"DELETE FROM t WHERE id = 1; TRUNCATE u":                              "mixed write [t u] unfiltered",
		"WITH t AS (SELECT 1) INSERT INTO t SELECT * FROM t":                  "insert write [t] unfiltered",
		"COPY t TO PROGRAM 'x'":                                               "copy write [t] unfiltered",
		"DO $$ BEGIN END $$":                                                  "other write [] unfiltered",
		"SET ROLE admin":                                                      "set write [] unfiltered",
	} {
		q, err := Parse(text)
		got := fmt.Sprint(q.Kind, map[bool]string{true: " read ", false: " write "}[q.Writes == ""], q.Tables, map[bool]string{true: " filtered", false: " unfiltered"}[q.HasWhere])
		if err != nil || got != want {
			t.Errorf("%s: got %s, %v; want %s", text, got, err, want)
		}
	}
}

func TestWhatDoesNotParseIsAnError(t *testing.T) {
	for _, text := range []string{"", "-- only", "SELECT `a` FROM t LIMIT 1, 2", "SELECT 1\x00; DROP TABLE t", strings.Repeat("(", 5000), "SELECT 1" + strings.Repeat("+1", 100_000)} {
		if _, err := Parse(text); err == nil {
			t.Errorf("%.30q parsed", text)
		}
	}
	if q, err := Parse("SELECT score(1)", "score"); err != nil || q.Writes != "" {
		t.Errorf("after those: %+v, %v", q, err)
	}
}
