// Package telemetry tells operators how a node is doing, by Prometheus metrics
// and OpenTelemetry traces. Neither carries arguments or results.
package telemetry

import (
	"net/http"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/writ/writ/internal/action"
)

// Metrics are one node's. Their labels come from fixed sets, so that no agent can make more series.
type Metrics struct {
	registry  *prometheus.Registry
	actions   *prometheus.CounterVec
	durations *prometheus.HistogramVec
	tokens    *prometheus.CounterVec
	usd       prometheus.Counter
}

// NewMetrics returns metrics that start at zero.
func NewMetrics() *Metrics {
	m := &Metrics{
		registry: prometheus.NewRegistry(),
		actions:  prometheus.NewCounterVec(prometheus.CounterOpts{Name: "writ_actions_total", Help: "Calls that passed the gate or were answered by it."}, []string{"door", "outcome"}),
		durations: prometheus.NewHistogramVec(prometheus.HistogramOpts{Name: "writ_action_seconds", Help: "Time from request to answer, with any hold and the upstream's own.",
			Buckets: prometheus.ExponentialBuckets(0.001, 4, 10)}, []string{"door"}),
		tokens: prometheus.NewCounterVec(prometheus.CounterOpts{Name: "writ_model_tokens_total", Help: "Model tokens."}, []string{"direction"}),
		usd:    prometheus.NewCounter(prometheus.CounterOpts{Name: "writ_model_usd_total", Help: "Spend on priced models."}),
	}
	m.registry.MustRegister(m.actions, m.durations, m.tokens, m.usd, collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	return m
}

// Gauge adds a value that is read at each scrape.
func (m *Metrics) Gauge(name, help string, read func() float64) {
	m.registry.MustRegister(prometheus.NewGaugeFunc(prometheus.GaugeOpts{Name: name, Help: help}, read))
}

// Count adds one call. usage may be nil.
func (m *Metrics) Count(door action.Door, outcome string, took time.Duration, usage *action.Usage) {
	m.actions.WithLabelValues(string(door), outcome).Inc()
	m.durations.WithLabelValues(string(door)).Observe(took.Seconds())
	if usage == nil {
		return
	}
	m.tokens.WithLabelValues("input").Add(float64(max(usage.Input, 0)))
	m.tokens.WithLabelValues("output").Add(float64(max(usage.Output, 0)))
	if usage.USD != nil && usage.USD.IsPositive() {
		m.usd.Add(usage.USD.InexactFloat64())
	}
}

// Handler serves the metrics.
func (m *Metrics) Handler() http.Handler {
	return promhttp.HandlerFor(m.registry, promhttp.HandlerOpts{})
}
