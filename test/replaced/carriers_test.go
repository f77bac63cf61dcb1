package replaced

import (
	"context"
	"errors"
	"io"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/xensock/xensock"
	"github.com/xensock/xensock/grant"
	"github.com/xensock/xensock/internal/link"
	. "github.com/xensock/xensock/internal/testkit"
	"github.com/xensock/xensock/internal/testkit/linktest"
)

const (
	ringSize = 64 << 10
	// peerTimeout sets how often links ping, which is how a reader learns that a ring only looks empty.
	peerTimeout = 8 * time.Second
)

// A flow is one direction of a connection or of a link.
type flow struct {
	write func([]byte) error
	// read shows the bytes to its argument as they come, and returns the error that ends them.
	read func(io.Writer) error
	// shared returns how many bytes the reader has got through shared memory.
	shared func() uint64
	close  func()
}

// A carrier makes a flow whose ends open their region by the two names.
type carrier func(t *testing.T, writers, readers string) flow

var carriers = map[string]carrier{
	"ranks":           ranks,
	"vm Read":         sockets("vm", read),
	"vm ReadInPlace":  sockets("vm", readInPlace),
	"tcp Read":        sockets("tcp", read),
	"tcp ReadInPlace": sockets("tcp", readInPlace),
	"tcp WriteTo":     sockets("tcp", writeTo),
	"tcp raw":         sockets("tcp", readRaw),
}

func ranks(t *testing.T, writers, readers string) flow {
	timeout := func(s *linktest.Setup) { s.PeerTimeout = peerTimeout }
	a := linktest.NewEnd(t, 0, linktest.Region(writers), linktest.RingSize(ringSize), timeout)
	b := linktest.NewEnd(t, 1, linktest.Region(readers), linktest.RingSize(ringSize), timeout)
	out, in := a.To(b), b.To(a)
	ctx := linktest.Bounded(t)
	return flow{
		write: func(p []byte) error { return out.Send(ctx, &link.Outgoing{Body: p}) },
		read: func(to io.Writer) error {
			defer in.Release()
			for {
				m, err := in.Recv(ctx)
				if err != nil {
					return err
				}
				if _, err := to.Write(m.Payload); err != nil {
					return err
				}
			}
		},
		shared: func() uint64 { return in.Status().Shared.Received },
		close: func() {
			out.Fail(errors.New("the trial is over"))
			in.Fail(errors.New("the trial is over"))
		},
	}
}

func socketPair(t *testing.T, network, writers, readers string) (out, in *xensock.Conn) {
	config := func(region string) xensock.Config {
		return xensock.Config{Region: region, Backends: []grant.Kind{grant.Region}, RequireShared: true, RingSize: ringSize, PeerTimeout: peerTimeout, HandshakeTimeout: time.Minute}
	}
	address := map[string]string{"vm": ":0", "tcp": "127.0.0.1:0"}[network]
	l := Must((&xensock.ListenConfig{Config: config(writers)}).Listen(context.Background(), network, address))
	defer l.Close()
	in = Must((&xensock.Dialer{Config: config(readers)}).Dial(network, l.Addr().String())).(*xensock.Conn)
	out = Must(l.Accept()).(*xensock.Conn)
	deadline := time.Now().Add(40 * time.Second)
	Check(t, in.SetDeadline(deadline), out.SetDeadline(deadline))
	return out, in
}

func sockets(network string, read func(*xensock.Conn, io.Writer) error) carrier {
	return func(t *testing.T, writers, readers string) flow {
		out, in := socketPair(t, network, writers, readers)
		return flow{
			write:  func(p []byte) error { return Second(out.Write(p)) },
			read:   func(to io.Writer) error { return read(in, to) },
			shared: func() uint64 { return in.Status().SharedBytes.Received },
			close: func() {
				in.Close()
				out.Close()
			},
		}
	}
}

func read(c *xensock.Conn, to io.Writer) error {
	return Second(io.CopyBuffer(to, struct{ io.Reader }{c}, make([]byte, 3000)))
}

func writeTo(c *xensock.Conn, to io.Writer) error { return Second(c.WriteTo(to)) }

func readInPlace(c *xensock.Conn, to io.Writer) (err error) {
	for err == nil {
		var refusal error
		_, err = c.ReadInPlace(func(data []byte) (n int) {
			n, refusal = to.Write(data)
			return n
		})
		err = errors.Join(refusal, err)
	}
	return err
}

func readRaw(c *xensock.Conn, to io.Writer) error {
	raw, buffer := Must(c.SyscallConn()), make([]byte, 20000)
	for {
		var n int
		var errno error
		err := raw.Read(func(fd uintptr) bool {
			n, errno = unix.Read(int(fd), buffer)
			return !errors.Is(errno, unix.EAGAIN)
		})
		if err != nil || errno != nil || n == 0 {
			return errors.Join(err, errno)
		}
		if _, err := to.Write(buffer[:n]); err != nil {
			return err
		}
	}
}
