package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"syscall"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	dto "github.com/prometheus/client_model/go"
	"github.com/prometheus/common/expfmt"

	"github.com/xensock/xensock/internal/admin/inventory"
	"github.com/xensock/xensock/internal/base/advice"
)

const (
	maxScrapes    = 4 // at once; further ones are refused
	scrapeTimeout = time.Minute
)

func writeMetrics(w io.Writer, s inventory.Survey) error {
	families, err := s.Gather()
	for _, family := range families {
		if _, err := expfmt.MetricFamilyToText(w, family); err != nil {
			return err
		}
	}
	return err
}

// serveMetrics takes a new survey for each scrape, until ctx ends.
func serveMetrics(ctx context.Context, w io.Writer, address string, src inventory.Sources) error {
	// An empty address would mean every interface, and any port.
	if _, _, err := net.SplitHostPort(address); err != nil {
		return fmt.Errorf("--listen: %q is not HOST:PORT, such as 127.0.0.1:9753", address)
	}
	listener, err := net.Listen("tcp", address)
	if err != nil {
		return explainListen(err)
	}
	gather := prometheus.GathererFunc(func() ([]*dto.MetricFamily, error) { return src.Take(ctx).Gather() })
	mux := http.NewServeMux()
	mux.Handle("GET /metrics", promhttp.HandlerFor(gather, promhttp.HandlerOpts{MaxRequestsInFlight: maxScrapes}))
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
	var lookup *net.DNSError
	switch {
	case errors.Is(err, syscall.EADDRNOTAVAIL), errors.As(err, &lookup):
		return fmt.Errorf("%w (give --listen one of this machine's addresses, and a port's number)", err)
	case errors.Is(err, syscall.EACCES):
		return fmt.Errorf("%w (give --listen a port from 1024 up, or run as root)", err)
	}
	return advice.For(err, "give --listen a free port", syscall.EADDRINUSE)
}
