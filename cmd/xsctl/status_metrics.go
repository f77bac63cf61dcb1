package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	dto "github.com/prometheus/client_model/go"
	"github.com/prometheus/common/expfmt"

	"github.com/xensock/xensock/internal/survey"
)

const (
	maxScrapes    = 4 // at once; further ones are refused
	scrapeTimeout = time.Minute
)

func writeMetrics(w io.Writer, s survey.Survey) error {
	families, err := s.Gather()
	for _, family := range families {
		if _, err := expfmt.MetricFamilyToText(w, family); err != nil {
			return err
		}
	}
	return err
}

// serveMetrics takes a new survey for each scrape, until ctx ends.
func serveMetrics(ctx context.Context, w io.Writer, address string, src survey.Sources) error {
	// An empty address would mean every interface, and any port.
	if _, _, err := net.SplitHostPort(address); err != nil {
		return fmt.Errorf("--listen: %q is not HOST:PORT, such as 127.0.0.1:9753", address)
	}
	listener, err := net.Listen("tcp", address)
	if err != nil {
		return fmt.Errorf("cannot serve metrics: %w (give --listen a free port on one of this machine's addresses)", err)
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
