package telemetry

import (
	"context"
	"net/http"
	"os"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracehttp"
	"go.opentelemetry.io/otel/propagation"
	"go.opentelemetry.io/otel/sdk/resource"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/trace"

	"github.com/writ/writ/internal/action"
	"github.com/writ/writ/internal/ledger"
)

// Join returns the request as part of the trace that its traceparent names, if it has one.
func Join(r *http.Request) *http.Request {
	if r.Header["Traceparent"] == nil {
		return r
	}
	return r.WithContext(propagation.TraceContext{}.Extract(r.Context(), propagation.HeaderCarrier(r.Header)))
}

// Propagate returns the header for an upstream: a copy with the context's trace, if it has one.
func Propagate(ctx context.Context, header http.Header) http.Header {
	if trace.SpanContextFromContext(ctx).IsValid() {
		header = header.Clone()
		propagation.TraceContext{}.Inject(ctx, propagation.HeaderCarrier(header))
	}
	return header
}

// A Tracer exports a span for each action.
type Tracer struct{ provider *sdktrace.TracerProvider }

// NewTracer follows the standard OTEL_ variables. Without an endpoint in them, it returns nil.
func NewTracer(ctx context.Context) (*Tracer, error) {
	if os.Getenv("OTEL_EXPORTER_OTLP_ENDPOINT")+os.Getenv("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT") == "" {
		return nil, nil
	}
	exporter, err := otlptracehttp.New(ctx)
	if err != nil {
		return nil, err
	}
	service, err := resource.New(ctx, resource.WithAttributes(attribute.String("service.name", "writ")), resource.WithFromEnv())
	return &Tracer{sdktrace.NewTracerProvider(sdktrace.WithBatcher(exporter), sdktrace.WithResource(service))}, err
}

// Start begins an action's span. end takes the action's last event.
func (t *Tracer) Start(ctx context.Context) (_ context.Context, end func(ledger.Event)) {
	ctx, span := t.provider.Tracer("writ").Start(ctx, "action", trace.WithSpanKind(trace.SpanKindServer))
	return ctx, func(e ledger.Event) {
		span.SetName(string(e.Door) + " " + e.Tool)
		span.SetAttributes(attribute.String("writ.run", e.Run), attribute.String("writ.action", e.Action), attribute.String("writ.agent", e.Agent),
			attribute.String("writ.verdict", e.Verdict), attribute.String("writ.rule", e.Rule), attribute.String("writ.outcome", e.Outcome))
		if e.Outcome != string(action.OK) {
			span.SetStatus(codes.Error, e.Outcome)
		}
		span.End()
	}
}

// Close sends the spans that are left.
func (t *Tracer) Close() {
	ctx, cancel := context.WithTimeout(context.Background(), 3*time.Second)
	defer cancel()
	_ = t.provider.Shutdown(ctx) // traces are not the record
}
