package otellock_test

import (
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"
	"go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"

	"github.com/locks/locks/sqllock"
	"github.com/locks/locks/sqllock/memlock"
	"github.com/locks/locks/sqllock/otellock"
)

func TestSpansAndMetrics(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		spans, reader := tracetest.NewSpanRecorder(), metric.NewManualReader()
		traces := trace.NewTracerProvider(trace.WithSpanProcessor(spans))
		observer, err := otellock.Observer(traces, metric.NewMeterProvider(metric.WithReader(reader)))
		must(t, err)
		ctx, request := traces.Tracer("test").Start(t.Context(), "request")
		l := sqllock.New(memlock.New(), sqllock.WithObserver(observer), sqllock.WithLogger(slog.New(slog.DiscardHandler)))

		lock, err := l.Acquire(ctx, "order:42")
		must(t, err)
		if _, err := l.Acquire(ctx, "order:42", sqllock.WithMaxWait(2*time.Second)); !errors.Is(err, sqllock.ErrLocked) {
			t.Fatal(err)
		}
		must(t, lock.Release(ctx))
		lock, err = l.Acquire(ctx, "order:42")
		must(t, err)
		must(t, l.Revoke(ctx, "order:42"))
		<-lock.Context().Done()
		observer(ctx, sqllock.Event{Kind: sqllock.EventRenewFailed, Name: "order:42"})
		must(t, l.Close(ctx))

		var got []string
		for _, s := range spans.Ended() {
			if s.Parent().SpanID() != request.SpanContext().SpanID() || !slices.Contains(s.Attributes(), attribute.String("sqllock.name", "order:42")) {
				t.Errorf("span %s lacks its parent or its lock's name", s.Name())
			}
			got = append(got, fmt.Sprint(s.Name(), " ", s.EndTime().Sub(s.StartTime()), " ", s.Status().Code))
		}
		want := []string{"sqllock.wait 0s Unset", "sqllock.wait 2s Unset", "sqllock.hold 2s Unset", "sqllock.wait 0s Unset", "sqllock.hold 10s Error"}
		if !slices.Equal(got, want) {
			t.Errorf("got spans %q, want %q", got, want)
		}

		var data metricdata.ResourceMetrics
		must(t, reader.Collect(ctx, &data))
		wantSums := map[string]float64{
			"sqllock.wait.duration sqllock.outcome=acquired": 0, "sqllock.wait.duration sqllock.outcome=busy": 2,
			"sqllock.hold.duration sqllock.outcome=released": 2, "sqllock.hold.duration sqllock.outcome=lost": 10,
			"sqllock.held ": 0, "sqllock.losses ": 1, "sqllock.renewal.failures ": 1,
		}
		if got := sums(data); !maps.Equal(got, wantSums) {
			t.Errorf("got metrics %v, want %v", got, wantSums)
		}
	})
}

// sums returns the total of each series, by its name and all of its labels.
func sums(data metricdata.ResourceMetrics) map[string]float64 {
	sums := map[string]float64{}
	for _, m := range data.ScopeMetrics[0].Metrics {
		switch d := m.Data.(type) {
		case metricdata.Histogram[float64]:
			for _, p := range d.DataPoints {
				sums[m.Name+" "+p.Attributes.Encoded(attribute.DefaultEncoder())] = p.Sum
			}
		case metricdata.Sum[int64]:
			for _, p := range d.DataPoints {
				sums[m.Name+" "+p.Attributes.Encoded(attribute.DefaultEncoder())] = float64(p.Value)
			}
		}
	}
	return sums
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
