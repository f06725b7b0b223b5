package sidecar

import (
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/locks/locks/reaper"
)

// health is what the sidecar's routes report.
type health struct {
	ready                                                            atomic.Bool // the last sweep succeeded
	sweeps, failures, crashed, revoked, forced, deadWaiters, deleted prometheus.Counter
	lastSuccess, lastDuration                                        prometheus.Gauge
}

func newHealth() *health {
	counter := func(name, help string) prometheus.Counter {
		return promauto.NewCounter(prometheus.CounterOpts{Namespace: "sqllock_reaper", Name: name, Help: help})
	}
	gauge := func(name, help string) prometheus.Gauge {
		return promauto.NewGauge(prometheus.GaugeOpts{Namespace: "sqllock_reaper", Name: name, Help: help})
	}
	return &health{
		sweeps:       counter("sweeps_total", "Sweeps, failed ones included."),
		failures:     counter("failures_total", "Sweeps that failed."),
		crashed:      counter("crashed_holders_total", "Holders whose lease ran out."),
		revoked:      counter("revoked_holders_total", "Holders that were revoked."),
		forced:       counter("forced_holders_total", "Holders that were forced out."),
		deadWaiters:  counter("dead_waiters_total", "Waiters dropped from a queue."),
		deleted:      counter("deleted_rows_total", "Rows deleted from any table."),
		lastSuccess:  gauge("last_success_timestamp_seconds", "When a sweep last succeeded."),
		lastDuration: gauge("last_duration_seconds", "How long the last sweep took."),
	}
}

func (h *health) record(r reaper.Result, err error) {
	h.sweeps.Inc()
	h.crashed.Add(float64(r.Crashed))
	h.revoked.Add(float64(r.Revoked))
	h.forced.Add(float64(r.Forced))
	h.deadWaiters.Add(float64(r.DeadWaiters))
	h.deleted.Add(float64(r.Deleted))
	h.lastDuration.Set(r.Duration.Seconds())
	if err != nil {
		h.failures.Inc()
	} else {
		h.lastSuccess.SetToCurrentTime()
	}
	h.ready.Store(err == nil)
}

// serve answers on addr until the returned function is called.
func (h *health) serve(addr string, logger *slog.Logger) (shutDown func(), err error) {
	addr = strings.TrimSpace(addr)
	if _, err := strconv.Atoi(addr); err == nil {
		addr = "127.0.0.1:" + addr
	}
	listener, err := net.Listen("tcp", addr)
	if err != nil {
		return nil, fmt.Errorf("%w; write 9464 for this host only, :9464 for every interface, or HOST:9464", err)
	}
	ok := func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, "ok\n") }
	routes := http.NewServeMux()
	routes.Handle("GET /metrics", promhttp.Handler())
	routes.HandleFunc("GET /healthz", ok)
	routes.HandleFunc("GET /readyz", func(w http.ResponseWriter, r *http.Request) {
		if h.ready.Load() {
			ok(w, r)
		} else {
			http.Error(w, "the last sweep failed, or none has finished; see the log", http.StatusServiceUnavailable)
		}
	})
	server := &http.Server{Handler: routes, ReadHeaderTimeout: 10 * time.Second}
	go func() { _ = server.Serve(listener) }() // it returns once closed
	logger.Info("listening", "address", listener.Addr().String())
	return func() { _ = server.Close() }, nil
}
