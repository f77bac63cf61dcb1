package main

import (
	"context"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"syscall"
	"time"

	"github.com/xensock/xensock"
	"github.com/xensock/xensock/grant"
	"github.com/xensock/xensock/internal/base/syncx"
)

const (
	idleConns = 1000
	idleTime  = 30 * time.Second // two rounds of pings
)

// idle prints what idle connections cost, with both ends of each in this process.
func (b bench) idle(ctx context.Context) error {
	region := filepath.Join(b.shm, "idle")
	if _, err := grant.CreateRegion(region, 64<<20, 0o600); err != nil {
		return err
	}
	fmt.Printf("\nBoth ends of %d idle connections, each with a reader, for %v.\n", idleConns, idleTime)
	cfg := xensock.Config{Backends: []grant.Kind{grant.Region}, Region: region, RequireShared: true}
	if err := idle(ctx, cfg, "tcp", "127.0.0.1:0"); err != nil {
		return err
	}
	return idle(ctx, cfg, "vm", ":0")
}

func idle(ctx context.Context, cfg xensock.Config, network, address string) error {
	listener, err := (&xensock.ListenConfig{Config: cfg}).Listen(ctx, network, address)
	if err != nil {
		return err
	}
	defer listener.Close()
	dial := func() (net.Conn, error) {
		return (&xensock.Dialer{Config: cfg}).DialContext(ctx, network, listener.Addr().String())
	}
	for i := range 2 * idleConns {
		conn, err := []func() (net.Conn, error){dial, listener.Accept}[i%2]()
		if err != nil {
			return err
		}
		defer conn.Close()
		go func() { _, _ = conn.Read(make([]byte, 1)) }()
	}
	var used [2]time.Duration
	for i, length := range []time.Duration{time.Second, idleTime} {
		if !syncx.Sleep(ctx, length) {
			return ctx.Err()
		}
		var u syscall.Rusage
		if err := syscall.Getrusage(syscall.RUSAGE_SELF, &u); err != nil {
			return err
		}
		used[i] = time.Duration(u.Utime.Nano() + u.Stime.Nano())
	}
	threads, err := os.ReadDir("/proc/self/task")
	fmt.Printf("  network %s: %.2f%% of a core, %d threads\n", network, 100*float64(used[1]-used[0])/float64(idleTime), len(threads))
	return err
}
