package store

import (
	"errors"
	"slices"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/shopspring/decimal"

	"github.com/writ/writ/internal/config"
	"github.com/writ/writ/internal/rawjson"
)

// Lease is how long a node may be silent before the others take it for dead.
const Lease = 10 * time.Second

// A Flight is an action that has started and not finished. It belongs to the node that started it.
type Flight struct {
	// Seq is that of its action.started event.
	Seq   int64  `json:"seq"`
	Holds []Hold `json:"holds,omitzero"`
	// Caller says which of the callers who share an approved action's id has started it.
	Caller string `json:"caller,omitzero"`
}

// A Hold is a reservation on a counter.
type Hold struct {
	Counter string          `json:"counter"`
	Amount  decimal.Decimal `json:"amount"`
	// Meter is tokens or usd, or "" for a hold that is only released.
	Meter  string        `json:"meter,omitzero"`
	Window config.Window `json:"window,omitzero"`
}

// A flightGroup is one row: the flights of one commit, by action id. A row for
// each commit and not for each action keeps two writes off the cost of a call.
type flightGroup struct {
	seq           int64
	flights       map[string]Flight
	stored, dirty bool
}

// Renew extends this node's lease, or takes one.
func (tx *Tx) Renew() {
	tx.hasLease() // notices a lapse before the row hides it
	tx.exec(`INSERT INTO nodes VALUES (?, ?) ON CONFLICT (id) DO UPDATE SET expires = excluded.expires`, tx.store.node, time.Now().Add(Lease).UnixMicro())
	tx.leased = new(true)
}

// Join makes sure that this node has a lease, so that what it starts can be found if it dies.
func (tx *Tx) Join() {
	if !tx.hasLease() {
		tx.Renew()
	}
}

func (tx *Tx) hasLease() bool {
	if tx.leased == nil {
		var expires int64
		err := tx.stored().row(`SELECT expires FROM nodes WHERE id = ?`, []any{tx.store.node}, &expires)
		if tx.leased = new(err == nil); errors.Is(err, ErrNotFound) {
			tx.flights = nil // another node has closed them
		}
	}
	return *tx.leased
}

// Lapsed lists the other nodes whose lease has run out.
func (r Reader) Lapsed() ([]string, error) {
	return column[string](r, `SELECT id FROM nodes WHERE expires < ? AND id <> ?`, time.Now().UnixMicro(), r.store.node)
}

// Evict removes a node and returns its flights, which the caller must finish.
func (tx *Tx) Evict(node string) ([]Flight, error) {
	tx.saveFlights()
	groups, err := tx.flightGroups(node)
	tx.exec(`DELETE FROM flights WHERE node = ?`, node)
	tx.exec(`DELETE FROM nodes WHERE id = ?`, node)
	if node == tx.store.node {
		tx.flights, tx.leased = nil, nil
	}
	return flatten(groups), err
}

// Flights lists the actions in flight on every node.
func (tx *Tx) Flights() ([]Flight, error) {
	tx.saveFlights()
	groups, err := tx.flightGroups("")
	return flatten(groups), err
}

func flatten(groups []*flightGroup) []Flight {
	var all []Flight
	for _, g := range groups {
		for _, f := range g.flights {
			all = append(all, f)
		}
	}
	slices.SortFunc(all, func(a, b Flight) int { return int(a.Seq - b.Seq) })
	return all
}

func (tx *Tx) flightGroups(node string) ([]*flightGroup, error) {
	var groups []*flightGroup
	w := where{sql: "1 = 1"}
	w.equal("node", node)
	err := tx.load(`SELECT seq, doc FROM flights WHERE `+w.sql, w.args, func(row scanner) error {
		g := &flightGroup{stored: true}
		groups = append(groups, g)
		var doc []byte
		if err := row.Scan(&g.seq, &doc); err != nil {
			return err
		}
		return json.Unmarshal(doc, &g.flights)
	})
	return groups, err
}

func (tx *Tx) ownFlights() map[string]*flightGroup {
	if tx.hasLease(); tx.flights == nil {
		tx.flights = map[string]*flightGroup{}
		groups, _ := tx.flightGroups(tx.store.node) // an error has failed the transaction
		for _, g := range groups {
			for id := range g.flights {
				tx.flights[id] = g
			}
		}
	}
	return tx.flights
}

// TakeOff notes that this node has started an action.
func (tx *Tx) TakeOff(action string, f Flight) {
	tx.Join()
	if tx.newFlights == nil {
		tx.newFlights = &flightGroup{seq: f.Seq, flights: map[string]Flight{}}
	}
	tx.newFlights.flights[action] = f
	tx.ownFlights()[action] = tx.newFlights
	tx.touchFlights(tx.newFlights)
}

// Flight returns an action of this node's, if it is in flight.
func (tx *Tx) Flight(action string) (Flight, bool) {
	g := tx.ownFlights()[action]
	if g == nil {
		return Flight{}, false
	}
	return g.flights[action], true
}

// Land takes an action off this node's flights. It reports false if the action is
// not there: it never started, it has finished, or another node has called it unknown.
func (tx *Tx) Land(action string) (Flight, bool) {
	g := tx.ownFlights()[action]
	if g == nil {
		return Flight{}, false
	}
	f := g.flights[action]
	delete(g.flights, action)
	delete(tx.flights, action)
	tx.touchFlights(g)
	return f, true
}

func (tx *Tx) touchFlights(g *flightGroup) {
	if tx.changes++; !g.dirty {
		g.dirty = true
		tx.dirtyFlights = append(tx.dirtyFlights, g)
	}
}

func (tx *Tx) saveFlights() {
	for _, g := range tx.dirtyFlights {
		if len(g.flights) > 0 {
			tx.exec(`INSERT INTO flights VALUES (?, ?, ?) ON CONFLICT (seq) DO UPDATE SET doc = excluded.doc`, g.seq, tx.store.node, string(rawjson.Marshal(g.flights)))
		} else if g.stored {
			tx.exec(`DELETE FROM flights WHERE seq = ?`, g.seq)
		}
		g.stored, g.dirty = len(g.flights) > 0, false
	}
	tx.dirtyFlights = nil
}
