// Package otellock reports a Locker's events to OpenTelemetry.
//
// Each wait becomes a span sqllock.wait and each hold a span sqllock.hold,
// under the span of the context given to Acquire, and recorded when it ends.
// The metrics are the histograms sqllock.wait.duration and
// sqllock.hold.duration, by outcome, and the counters sqllock.held,
// sqllock.losses and sqllock.renewal.failures. Lock names appear on spans only.
package otellock

import (
	"context"
	"errors"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/metric"
	"go.opentelemetry.io/otel/trace"

	"github.com/locks/locks/sqllock"
)

const scope = "github.com/locks/locks/sqllock/otellock"

type observer struct {
	tracer           trace.Tracer
	wait, hold       metric.Float64Histogram
	held             metric.Int64UpDownCounter
	losses, failures metric.Int64Counter
}

// Observer returns an observer for [sqllock.WithObserver]. For the global
// providers, pass otel.GetTracerProvider() and otel.GetMeterProvider().
func Observer(traces trace.TracerProvider, metrics metric.MeterProvider) (sqllock.Observer, error) {
	if traces == nil || metrics == nil {
		return nil, errors.New("otellock: a provider is nil; OpenTelemetry's noop packages have silent ones")
	}
	meter := metrics.Meter(scope)
	seconds := metric.WithUnit("s")
	buckets := metric.WithExplicitBucketBoundaries(0.001, 0.005, 0.01, 0.05, 0.1, 0.5, 1, 5, 10, 60, 600)
	o := observer{tracer: traces.Tracer(scope)}
	var errs [5]error
	o.wait, errs[0] = meter.Float64Histogram("sqllock.wait.duration", metric.WithDescription("Time from asking for a lock to the answer."), seconds, buckets)
	o.hold, errs[1] = meter.Float64Histogram("sqllock.hold.duration", metric.WithDescription("Time from a grant to its release or loss."), seconds, buckets)
	o.held, errs[2] = meter.Int64UpDownCounter("sqllock.held", metric.WithDescription("Locks held now."))
	o.losses, errs[3] = meter.Int64Counter("sqllock.losses", metric.WithDescription("Locks that ended without a release."))
	o.failures, errs[4] = meter.Int64Counter("sqllock.renewal.failures", metric.WithDescription("Renewals that had to be tried again."))
	if err := errors.Join(errs[:]...); err != nil {
		return nil, err
	}
	return o.observe, nil
}

func (o observer) observe(ctx context.Context, e sqllock.Event) {
	switch e.Kind {
	case sqllock.EventAcquired:
		o.held.Add(ctx, 1)
		o.record(ctx, "sqllock.wait", o.wait, "acquired", e)
	case sqllock.EventNotAcquired:
		o.record(ctx, "sqllock.wait", o.wait, refusal(e.Err), e)
	case sqllock.EventRenewFailed:
		o.failures.Add(ctx, 1)
	case sqllock.EventReleased:
		o.held.Add(ctx, -1)
		o.record(ctx, "sqllock.hold", o.hold, "released", e)
	case sqllock.EventLost:
		o.held.Add(ctx, -1)
		o.losses.Add(ctx, 1)
		o.record(ctx, "sqllock.hold", o.hold, "lost", e)
	}
}

func refusal(err error) string {
	switch {
	case errors.Is(err, sqllock.ErrLocked):
		return "busy"
	case errors.Is(err, context.Canceled), errors.Is(err, context.DeadlineExceeded), errors.Is(err, sqllock.ErrClosed):
		return "cancelled"
	}
	return "error"
}

func (o observer) record(ctx context.Context, span string, histogram metric.Float64Histogram, outcome string, e sqllock.Event) {
	label := attribute.String("sqllock.outcome", outcome)
	histogram.Record(ctx, e.Duration.Seconds(), metric.WithAttributes(label))
	now := time.Now()
	_, s := o.tracer.Start(ctx, span, trace.WithTimestamp(now.Add(-e.Duration)),
		trace.WithAttributes(label, attribute.String("sqllock.name", e.Name), attribute.Int64("sqllock.token", e.Token)))
	if outcome == "error" || outcome == "lost" {
		s.SetStatus(codes.Error, e.Err.Error())
	}
	s.End(trace.WithTimestamp(now))
}
