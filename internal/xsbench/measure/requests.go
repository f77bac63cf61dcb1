package measure

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/xensock/xensock/internal/base/bytesize"
	"github.com/xensock/xensock/internal/xsbench/load"
)

// The limits of the test Requests.
const (
	MaxCallers     = 1024
	MaxRequestSize = 1 << 20
	// maxInFlight bounds the requests of all callers together, and so each end's buffers.
	maxInFlight = MaxSize / 2
)

const (
	// A turn is a twentieth of a workload's time. It is at most longestTurn, so that the
	// connections that wait for their turn do not count as idle and give up their pages.
	turnsPerWorkload = 20
	longestTurn      = 500 * time.Millisecond
	// firstWarmUp is how many requests each caller makes before any is timed. They give
	// a connection that starts on TCP the time to move to shared memory.
	firstWarmUp = 100
)

// A Workload is a number of callers that each have a connection, and one request at a time.
// A reply is a copy of its request.
type Workload struct {
	Size    int `json:"size"`
	Callers int `json:"callers"`
}

// Check returns an error if the workload is beyond the limits.
func (w Workload) Check() error {
	switch {
	case w.Callers < 1 || w.Callers > MaxCallers:
		return fmt.Errorf("%d callers are out of range: use from 1 to %d", w.Callers, MaxCallers)
	case w.Size < 1 || w.Size > MaxRequestSize:
		return fmt.Errorf("a request of %s is out of range: use from 1 B to %s", bytesize.Format(int64(w.Size)), bytesize.Format(MaxRequestSize))
	case w.Size*w.Callers > maxInFlight:
		return fmt.Errorf("%d requests of %s at once are more than %s: use fewer callers or smaller sizes",
			w.Callers, bytesize.Format(int64(w.Size)), bytesize.Format(maxInFlight))
	}
	return nil
}

// Workloads returns each of the plan's sizes with each of its numbers of callers.
func (p Plan) Workloads() []Workload {
	var all []Workload
	for _, size := range p.Sizes {
		for _, callers := range p.Callers {
			all = append(all, Workload{Size: size, Callers: callers})
		}
	}
	return all
}

// A cpuQuery asks the follower for its CPU time. The last one also ends the workload.
type cpuQuery struct{ Last bool }

// A tally is what one contender has done in the timed parts of its turns.
type tally struct {
	latencies            histogram // in ns
	elapsed              time.Duration
	clientCPU, serverCPU time.Duration
	rates                []float64 // requests a second, by round
	route                Route
}

// requests runs the plan's workloads, one after the other.
func (l *leader) requests(ctx context.Context, progress func(float64)) ([]RequestRow, error) {
	var rows []RequestRow
	workloads := l.plan.Workloads()
	for i, w := range workloads {
		more, err := l.leadWorkload(ctx, w, func(done float64) { progress((float64(i) + done) / float64(len(workloads))) })
		if err != nil {
			return nil, err
		}
		rows = append(rows, more...)
	}
	return rows, nil
}

// leadWorkload gives xensock and TCP one turn in each round. The order changes with every round.
func (l *leader) leadWorkload(ctx context.Context, w Workload, progress func(float64)) ([]RequestRow, error) {
	if err := l.sendControl(order{Workload: &w}); err != nil {
		return nil, err
	}
	services, err := l.openServices(ctx, w)
	if err != nil {
		return nil, err
	}
	defer closeServices(services)
	progress(0)
	for _, s := range services {
		if _, err := load.Run(ctx, s.callers, load.Schedule{MinRequests: firstWarmUp}); err != nil {
			return nil, err
		}
	}

	tallies := make([]tally, len(services))
	start := now()
	for round, done := 0, 0.0; done < 1; round++ {
		for turn := range services {
			i := (round + turn) % len(services)
			if err := l.takeTurn(ctx, services[i], &tallies[i]); err != nil {
				return nil, err
			}
		}
		done = min(1, float64(now()-start)/float64(l.plan.Time), float64(round+1)/minRounds)
		progress(done)
	}
	_, err = l.serverCPU(cpuQuery{Last: true})
	return requestRows(w, tallies[0], tallies[1]), err
}

// takeTurn warms the service up, times it, and adds the outcome to t.
func (l *leader) takeTurn(ctx context.Context, s *service, t *tally) error {
	length := min(l.plan.Time/turnsPerWorkload, longestTurn)
	if _, err := load.Run(ctx, s.callers, load.Schedule{Length: length / 4, MinRequests: 1}); err != nil {
		return err
	}
	routeBefore := s.route()
	serverBefore, err := l.serverCPU(cpuQuery{})
	if err != nil {
		return err
	}
	clientBefore := load.ProcessCPU()
	timed, err := load.Run(ctx, s.callers, load.Schedule{Length: length, MinRequests: 1})
	if err != nil {
		return err
	}
	clientAfter := load.ProcessCPU()
	serverAfter, err := l.serverCPU(cpuQuery{})
	if err != nil {
		return err
	}

	t.route.Add(s.route().since(routeBefore))
	t.clientCPU += clientAfter - clientBefore
	t.serverCPU += serverAfter - serverBefore
	t.elapsed += timed.Elapsed
	t.rates = append(t.rates, float64(len(timed.Latencies))/timed.Elapsed.Seconds())
	for _, latency := range timed.Latencies {
		t.latencies.add(float64(max(latency, 1)))
	}
	return nil
}

func (l *leader) serverCPU(query cpuQuery) (used time.Duration, err error) {
	if err := l.sendControl(query); err != nil {
		return 0, err
	}
	err = l.recvControl(&used)
	return used, err
}

// followWorkload serves the leader's callers, and answers its queries until the last.
func (s *session) followWorkload(ctx context.Context, w Workload) error {
	if err := w.Check(); err != nil {
		return fmt.Errorf("the peer asks for too much or too little: %w", err)
	}
	services, err := s.openServices(ctx, w)
	if err != nil {
		return err
	}
	defer closeServices(services)
	for {
		var query cpuQuery
		if err := s.recvControl(&query); err != nil {
			return err
		}
		if err := s.sendControl(load.ProcessCPU()); err != nil || query.Last {
			return err
		}
	}
}

// A RequestRow is one contender under one workload. Times are in ns. A percentile or
// a ratio that is zero has too few requests behind it.
type RequestRow struct {
	Workload
	Contender Contender `json:"contender"`
	Rounds    int       `json:"rounds"`
	Requests  int       `json:"requests"`

	Rate float64 `json:"requests_per_second"`
	// These are times from a request to its reply.
	Median float64 `json:"median_ns"`
	P99    float64 `json:"p99_ns,omitempty"`
	P999   float64 `json:"p99_9_ns,omitempty"`
	// Max shows a caller that is starved, whose few requests hardly move the percentiles.
	Max float64 `json:"max_ns"`
	// These are each process's CPU time for one request.
	ClientCPU float64 `json:"client_cpu_ns"`
	ServerCPU float64 `json:"server_cpu_ns"`

	// Only xensock's row has the remaining fields. A ratio is its figure divided by TCP's.
	RateRatio      float64 `json:"rate_ratio,omitempty"`
	MedianRatio    float64 `json:"median_ratio,omitempty"`
	P99Ratio       float64 `json:"p99_ratio,omitempty"`
	P999Ratio      float64 `json:"p99_9_ratio,omitempty"`
	MaxRatio       float64 `json:"max_ratio,omitempty"`
	ClientCPURatio float64 `json:"client_cpu_ratio,omitempty"`
	ServerCPURatio float64 `json:"server_cpu_ratio,omitempty"`
	// These are the least and the greatest ratio of the rates within one round.
	MinRateRatio float64 `json:"min_rate_ratio,omitempty"`
	MaxRateRatio float64 `json:"max_rate_ratio,omitempty"`

	Path        Path   `json:"path,omitempty"`
	Why         string `json:"why,omitempty"`
	SharedBytes uint64 `json:"shm_bytes,omitempty"`
	TCPBytes    uint64 `json:"tcp_bytes,omitempty"`
}

// requestRows returns xensock's row and TCP's.
func requestRows(w Workload, xensock, tcp tally) []RequestRow {
	own, plain := xensock.row(w, Xensock), tcp.row(w, TCP)
	own.RateRatio = ratio(own.Rate, plain.Rate)
	own.MedianRatio = ratio(own.Median, plain.Median)
	own.P99Ratio = ratio(own.P99, plain.P99)
	own.P999Ratio = ratio(own.P999, plain.P999)
	own.MaxRatio = ratio(own.Max, plain.Max)
	own.ClientCPURatio = ratio(own.ClientCPU, plain.ClientCPU)
	own.ServerCPURatio = ratio(own.ServerCPU, plain.ServerCPU)
	var byRound []float64
	for round, rate := range xensock.rates {
		byRound = append(byRound, ratio(rate, tcp.rates[round]))
	}
	own.MinRateRatio, own.MaxRateRatio = slices.Min(byRound), slices.Max(byRound)
	own.Path, own.Why = xensock.route.Path(), xensock.route.Why
	own.SharedBytes, own.TCPBytes = xensock.route.Shared, xensock.route.TCP
	return []RequestRow{own, plain}
}

func (t tally) row(w Workload, c Contender) RequestRow {
	requests := float64(t.latencies.count)
	return RequestRow{
		Workload: w, Contender: c, Rounds: len(t.rates), Requests: t.latencies.count,
		Rate:   requests / t.elapsed.Seconds(),
		Median: t.latencies.median(), P99: t.latencies.tail(100), P999: t.latencies.tail(1000), Max: t.latencies.below(0),
		ClientCPU: float64(t.clientCPU) / requests, ServerCPU: float64(t.serverCPU) / requests,
	}
}

// ratio is zero if either figure is missing.
func ratio(own, other float64) float64 {
	if other == 0 {
		return 0
	}
	return own / other
}
