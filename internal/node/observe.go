package node

import (
	"context"
	"log/slog"
	"time"

	"github.com/writ/writ/internal/gate"
	"github.com/writ/writ/internal/ledger"
	"github.com/writ/writ/internal/store"
	"github.com/writ/writ/internal/telemetry"
)

// observe turns on metrics, logs of what is out of the ordinary and, if an endpoint is set, traces.
func (n *Node) observe(ctx context.Context) (*telemetry.Metrics, error) {
	tracer, err := telemetry.NewTracer(ctx)
	if err != nil {
		return nil, err
	} else if tracer != nil {
		n.closers = append(n.closers, tracer.Close)
	}
	metrics := telemetry.NewMetrics()
	n.Gate.Observe = func(ctx context.Context) (context.Context, func(ledger.Event)) {
		start, endSpan := time.Now(), func(ledger.Event) {}
		if tracer != nil {
			ctx, endSpan = tracer.Start(ctx)
		}
		return ctx, func(e ledger.Event) {
			metrics.Count(e.Door, e.Outcome, time.Since(start), e.Usage)
			endSpan(e)
		}
	}
	r := n.Store.Read(context.WithoutCancel(ctx))
	counted := func(count int64, _ error) float64 { return float64(count) } // writ_store_writable tells of a store that is away
	metrics.Gauge("writ_store_writable", "1 unless a write has failed lately.", func() float64 {
		if n.Store.Health() != nil {
			return 0
		}
		return 1
	})
	metrics.Gauge("writ_calls_in_flight", "Calls inside the gate, held or running.", func() float64 { return float64(n.Gate.Busy()) })
	metrics.Gauge("writ_ledger_events", "Events in the ledger, of all nodes.", func() float64 { return counted(r.Size()) })
	metrics.Gauge("writ_approvals_waiting", "Requests that wait for people, on all nodes.", func() float64 {
		return counted(gate.Approvals().Count(r, store.Query{State: string(gate.Waiting)}))
	})
	metrics.Gauge("writ_incidents_open", "Open incidents.", func() float64 { return counted(gate.Incidents().Count(r, store.Query{State: gate.IncidentOpen})) })
	n.Gate.Listen(logEvent)
	return metrics, nil
}

func logEvent(e ledger.Event) {
	level := slog.LevelDebug
	switch e.Type {
	case ledger.IncidentOpened:
		level = slog.LevelWarn
	case ledger.PolicyApplied, ledger.Halted, ledger.Resumed, ledger.AutonomyChanged, ledger.IncidentClosed, ledger.RunStopped:
		level = slog.LevelInfo
	default:
	}
	attrs := []slog.Attr{slog.Int64("seq", e.Seq)}
	for _, field := range [][2]string{{"run", e.Run}, {"agent", e.Agent}, {"actor", e.Actor}, {"tool", e.Tool}, {"outcome", e.Outcome}, {"reason", e.Reason}} {
		if field[1] != "" {
			attrs = append(attrs, slog.String(field[0], field[1]))
		}
	}
	slog.LogAttrs(context.Background(), level, string(e.Type), attrs...)
}
