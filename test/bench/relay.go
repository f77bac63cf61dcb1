package main

import (
	"cmp"
	"context"
	"encoding/csv"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/xensock/xensock/vmtest"
)

// The servers' ports are 5201 and 6379. Debian's redis-server is that link.
const (
	startRelay   = `xsctl relay --expose 5201,6379 >/run/relay.log 2>&1 &`
	startServers = `ln -s "$(command -v redis-check-rdb)" /run/redis-server
/run/redis-server --save '' --protected-mode no --daemonize yes; iperf3 --server --daemon`
	awaitServers = `for try in $(seq 300); do grep -qF '.2 is a neighbour, with the ports [5201 6379]' /run/relay.log && exit; sleep 0.2; done
cat /run/relay.log; exit 1`
)

var iperfRow = row{"iperf3", "iperf3", 128 << 10}

// relay runs unmodified programs through the relays, and over virtio-net.
func (b bench) relay(ctx context.Context) error {
	cluster, guests, err := b.boot(ctx, "QEMU", vmtest.Config{})
	if err != nil {
		return err
	}
	defer cluster.Close()
	client, server := cluster.Guests[0], cluster.Guests[1]
	for _, step := range []struct {
		guest  *vmtest.Guest
		script string
	}{{server, startRelay}, {client, startRelay}, {server, startServers}, {client, awaitServers}} {
		if out, err := step.guest.Output(ctx, "sh", "-ec", step.script); err != nil {
			return fmt.Errorf("starting the relays: %w (run scripts/install-deps)\n%s", err, out)
		}
	}
	programs := func(prefix ...string) contender {
		return func() (samples string, err error) {
			const redis = "redis-benchmark --csv -c 1 -t ping,set,get,incr "
			for _, p := range []struct {
				key, command string
				times        func(string) ([]float64, error)
			}{
				{iperfRow.key, "iperf3 --json --reverse --omit 1 --time 3 --interval 0.5 -c", iperfTimes},
				{"redis", redis + "-n 300 -h", redisTimes(true)},
				{"reconnect", redis + "-n 15 -k 0 -h", redisTimes(false)},
			} {
				var out, complaints strings.Builder
				args := slices.Concat(prefix, strings.Fields(p.command), []string{server.IPv4.String()})
				if err := client.Run(ctx, vmtest.Cmd{Args: args, Stdout: &out, Stderr: &complaints}); err != nil {
					return out.String() + complaints.String(), err
				}
				times, err := p.times(out.String())
				if err != nil {
					return out.String(), err
				}
				for _, ns := range times {
					samples += fmt.Sprintln("sample", p.key, 0, ns, 0)
				}
			}
			return samples, nil
		}
	}
	return comparison{
		title: "Unmodified programs through xsctl relay, between " + guests, peerName: "virtio-net",
		xensock: programs("xsctl", "run", "--"), peer: programs(), rounds: cmp.Or(*rounds, 3),
		rows: []row{iperfRow, {"redis", "redis-benchmark", 0}, {"reconnect", "the same, connecting each time", 0}},
	}.print()
}

// iperfTimes returns the receiver's time for a block in each interval.
func iperfTimes(out string) (times []float64, err error) {
	var result struct {
		Intervals []struct {
			Sum struct {
				Bytes, Seconds float64
				Omitted        bool
			}
		}
	}
	err = json.Unmarshal([]byte(out), &result)
	for _, i := range result.Intervals {
		if !i.Sum.Omitted {
			times = append(times, i.Sum.Seconds*1e9*float64(iperfRow.size)/i.Sum.Bytes)
		}
	}
	return times, err
}

// redisTimes returns half of each test's time for a request: its median latency,
// or else, since that leaves out connecting, what follows from its rate.
func redisTimes(byLatency bool) func(string) ([]float64, error) {
	const rateColumn, medianColumn = 1, 4
	return func(out string) (times []float64, err error) {
		_, table, _ := strings.Cut(out, `"max_latency_ms"`)
		records, err := csv.NewReader(strings.NewReader(table)).ReadAll()
		if err != nil || len(records) == 0 || len(records[0]) <= medianColumn {
			return nil, errors.Join(errors.New("redis-benchmark printed no table"), err)
		}
		for _, record := range records {
			rate, rateErr := strconv.ParseFloat(record[rateColumn], 64)
			median, medianErr := strconv.ParseFloat(record[medianColumn], 64)
			if err := errors.Join(rateErr, medianErr); err != nil {
				return nil, err
			} else if byLatency {
				times = append(times, median*1e6/2)
			} else {
				times = append(times, 1e9/rate/2)
			}
		}
		return times, nil
	}
}
