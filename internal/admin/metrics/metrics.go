// Package metrics prints and serves snapshots as Prometheus metrics.
package metrics

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"strconv"
	"syscall"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	dto "github.com/prometheus/client_model/go"
	"github.com/prometheus/common/expfmt"

	"github.com/xensock/xensock/internal/admin/inventory"
	"github.com/xensock/xensock/internal/base/advice"
	"github.com/xensock/xensock/internal/shm/procstatus"
)

// maxPeerRows bounds the series that guests can make a scrape hold. Further
// peers count only in their process's totals.
const maxPeerRows = 10000

// A builder adds up samples that have equal labels. Guests choose their own names, so they can
// bring that about, and Prometheus would refuse a repeated sample.
type builder struct{ promauto.Factory }

func (m builder) gauge(name, help string, labels ...string) func(float64, ...string) {
	vec := m.NewGaugeVec(prometheus.GaugeOpts{Namespace: "xensock", Name: name, Help: help}, labels)
	return func(value float64, labels ...string) { vec.WithLabelValues(labels...).Add(value) }
}

func (m builder) counter(name, help string, labels ...string) func(uint64, ...string) {
	vec := m.NewCounterVec(prometheus.CounterOpts{Namespace: "xensock", Name: name, Help: help}, labels)
	return func(value uint64, labels ...string) { vec.WithLabelValues(labels...).Add(float64(value)) }
}

func oneIf(set bool) float64 {
	if set {
		return 1
	}
	return 0
}

func gather(s inventory.Snapshot) ([]*dto.MetricFamily, error) {
	registry := prometheus.NewRegistry()
	m := builder{promauto.With(registry)}
	m.gauge("problems", "Things that xsctl status could not look at.")(float64(len(s.Problems())))
	m.regions(s)
	m.processes(s.Processes)
	if s.Xen != nil && s.Xen.Known {
		m.xen(s.Xen)
	}
	return registry.Gather()
}

func (m builder) regions(s inventory.Snapshot) {
	var (
		usable    = m.gauge("region_usable_bytes", "A region's size, less its tables.", "region")
		free      = m.gauge("region_free_bytes", "Space in a region that nobody holds.", "region")
		slow      = m.gauge("region_slow", "1 if this machine reads a region too slowly to beat TCP.", "region")
		held      = m.gauge("guest_held_bytes", "Pages that a guest has offered or mapped.", "region", "domain", "guest")
		processes = m.gauge("guest_processes", "A guest's processes that have a region open.", "region", "domain", "guest")
		drained   = m.gauge("guest_drained", "1 while a guest is told to do without a region.", "region", "domain", "guest")
	)
	for _, r := range s.Readable() {
		path := inventory.Printable(r.Path)
		usable(float64(r.Space.Total), path)
		free(float64(r.Space.Free), path)
		slow(oneIf(r.Memory.Check() != nil), path)
		for _, g := range r.Guests {
			labels := []string{path, fmt.Sprint(g.Domain), s.NameOf(g)}
			held(float64(g.Held), labels...)
			processes(float64(g.Processes), labels...)
			drained(oneIf(g.Drained), labels...)
		}
	}
}

func (m builder) processes(all []inventory.Process) {
	of := func(more ...string) []string { return append([]string{"guest", "pid", "command", "rank"}, more...) }
	var (
		held    = m.gauge("process_held_bytes", "Pages that a process has offered or mapped.", of("region")...)
		links   = m.gauge("process_links", "A process's open links, by the path that they are on.", of("path")...)
		total   = m.counter("process_bytes_total", "What all links of a process have carried.", of("path", "direction")...)
		perPeer = m.counter("peer_bytes_total", "What a process's links to one peer have carried.", of("path", "direction", "peer")...)
		rows    int
	)
	for _, p := range all {
		with := func(more ...string) []string {
			return append([]string{p.Guest, strconv.Itoa(p.PID), p.Command, p.Label}, more...)
		}
		traffic := func(count func(uint64, ...string), r procstatus.Row, peer ...string) {
			add := func(n uint64, path, direction string) { count(n, append(with(path, direction), peer...)...) }
			add(r.SharedSent, "shm", "sent")
			add(r.SharedReceived, "shm", "received")
			add(r.TCPSent, "tcp", "sent")
			add(r.TCPReceived, "tcp", "received")
		}
		for path, size := range p.Held {
			held(float64(size), with(inventory.Printable(path))...)
		}
		var sum procstatus.Row
		for _, r := range p.Links {
			// The row that sums up the other peers gets no series: it can fall, and a counter must not.
			sum = sum.Plus(r)
			if r.Peer != procstatus.Others && rows < maxPeerRows {
				traffic(perPeer, r, r.Peer)
				rows++
			}
		}
		links(float64(sum.Shared), with("shm")...)
		links(float64(sum.TCP), with("tcp")...)
		traffic(total, sum)
	}
}

func (m builder) xen(x *inventory.Xen) {
	drained := m.gauge("xen_drained", "1 while a Xen guest is told to do without grants.", "domain", "guest")
	for _, g := range x.Guests {
		drained(oneIf(g.Drained), fmt.Sprint(g.ID), g.Name)
	}
	if !x.Dom0() {
		drained(oneIf(x.Drained), fmt.Sprint(x.ID), x.Name)
	}
	if x.HasBudget() {
		m.gauge("xen_budget_bytes", "What this guest's processes may grant together.")(float64(x.Budget.Total))
		m.gauge("xen_free_bytes", "What is left of the grant budget.")(float64(x.Budget.Free))
	}
}

const (
	maxScrapes    = 4 // may run at once, and further ones are refused
	scrapeTimeout = time.Minute
)

// Write prints a snapshot in Prometheus's text format.
func Write(w io.Writer, s inventory.Snapshot) error {
	families, err := gather(s)
	for _, family := range families {
		if _, err := expfmt.MetricFamilyToText(w, family); err != nil {
			return err
		}
	}
	return err
}

// Serve answers HTTP at address with a new snapshot for each scrape, until ctx ends.
func Serve(ctx context.Context, w io.Writer, address string, src inventory.Sources) error {
	// An empty address would mean every interface, and any port.
	if _, _, err := net.SplitHostPort(address); err != nil {
		return fmt.Errorf("--listen: %q is not HOST:PORT, such as 127.0.0.1:9753", address)
	}
	listener, err := net.Listen("tcp", address)
	if err != nil {
		return explainListen(err)
	}
	gatherer := prometheus.GathererFunc(func() ([]*dto.MetricFamily, error) { return gather(src.Take(ctx)) })
	mux := http.NewServeMux()
	mux.Handle("GET /metrics", promhttp.HandlerFor(gatherer, promhttp.HandlerOpts{MaxRequestsInFlight: maxScrapes}))
	server := &http.Server{Handler: mux, ReadTimeout: scrapeTimeout, WriteTimeout: scrapeTimeout}
	defer context.AfterFunc(ctx, func() { server.Close() })()
	fmt.Fprintf(w, "Serving http://%s/metrics\n", listener.Addr())
	if err := server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
		return err
	}
	return nil
}

func explainListen(err error) error {
	err = fmt.Errorf("cannot serve metrics: %w", err)
	if _, lookup := errors.AsType[*net.DNSError](err); lookup || errors.Is(err, syscall.EADDRNOTAVAIL) {
		return fmt.Errorf("%w (give --listen one of this machine's addresses, and a port's number)", err)
	}
	err = advice.For(err, "give --listen a port from 1024 up, or run as root", syscall.EACCES)
	return advice.For(err, "give --listen a free port", syscall.EADDRINUSE)
}
