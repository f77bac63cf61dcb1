package pair

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/netip"
	"os"
	"strings"
	"time"

	"github.com/xensock/xensock/btl"
	"github.com/xensock/xensock/grant"
	"github.com/xensock/xensock/internal/base/syncx"
	"github.com/xensock/xensock/internal/base/typed"
	"github.com/xensock/xensock/internal/rank/params"
	"github.com/xensock/xensock/internal/shm/pool"
	"github.com/xensock/xensock/internal/xsbench/measure"
	"github.com/xensock/xensock/modex"
)

// A link is the messages of package btl, to and from the one other rank.
type link struct {
	ctx     context.Context
	rank    *btl.Rank
	peer    int
	mca     btl.MCA
	started []btl.Request
}

func (l *link) Send(message []byte) error { return explain(l.rank.Send(l.ctx, l.peer, 0, message)) }

func (l *link) Start(message []byte) error {
	l.started = append(l.started, l.rank.StartSend(l.peer, 0, message))
	return nil
}

func (l *link) Wait() (first error) {
	for _, request := range l.started {
		if err := request.Wait(l.ctx); first == nil {
			first = err
		}
	}
	l.started = l.started[:0]
	return explain(first)
}

func (l *link) Recv(message []byte) error {
	m, err := l.rank.Recv(l.ctx, l.peer, message)
	if err == nil && m.Size != len(message) || errors.Is(err, io.ErrShortBuffer) {
		return fmt.Errorf("the peer is not xsbench, or its messages are damaged: one has %d bytes instead of %d", m.Size, len(message))
	}
	return explain(err)
}

func explain(err error) error {
	if errors.Is(err, btl.ErrClosed) {
		return fmt.Errorf("the peer has left before the end of the run, and its own output says why: %w", err)
	}
	return err
}

func (l *link) state() btl.Peer { return l.rank.Peers()[l.peer] }

func (l *link) Route() measure.Route {
	p := l.state()
	return measure.Route{Shared: p.Shared.Sent + p.Shared.Received, TCP: p.TCP.Sent + p.TCP.Received, Why: p.Why}
}

// watchInterval is long enough to leave the 99.9th percentile alone.
const watchInterval = 250 * time.Millisecond

// watch returns a context that also ends when the peer fails. It is for waits that the link
// does not know of, such as those for the floor's flag.
func (l *link) watch() (_ context.Context, stop func()) {
	ctx, cancel := context.WithCancelCause(l.ctx)
	go func() {
		for syncx.Sleep(ctx, watchInterval) {
			if err := l.state().Err; err != nil {
				cancel(explain(err))
			}
		}
	}()
	return ctx, func() { cancel(nil) }
}

// mcaVariable goes before a parameter's name in the environment.
const mcaVariable = "OMPI_MCA_"

// parameter returns the value of the MCA parameter that has this full name.
func (l *link) parameter(name string) string {
	value, given := l.mca[name]
	if !given {
		value = os.Getenv(mcaVariable + name)
	}
	return typed.Unquote(value)
}

// addrs asks where one more rank would listen, so that plain TCP keeps to the
// same interfaces and ports as the link.
func (l *link) addrs() ([]netip.AddrPort, error) {
	values := map[string]string{"backends": "none"}
	for _, name := range []string{"if_include", "if_exclude", "port_min", "port_range"} {
		values[name] = l.parameter(btl.Prefix + name)
	}
	for _, name := range params.TCPNames {
		values[name] = l.parameter(name)
	}
	settings, err := btl.ParseSettings(values)
	if err != nil {
		return nil, err
	}
	c, err := btl.Open(modex.Process{Rank: uint32(l.rank.Rank())}, settings, io.Discard)
	if err != nil {
		return nil, err
	}
	record, err := modex.Unpack(c.Record(), "this rank")
	return record.Addrs, errors.Join(err, c.Close(l.ctx))
}

// backend opens another back end of the kind that the link uses, which its status names.
func (l *link) backend() (grant.Backend, error) {
	region, err := typed.Path(l.parameter(btl.Prefix + "region"))
	if err != nil {
		return nil, err
	}
	p := l.state()
	for _, kind := range pool.All {
		if p.Path == btl.PathShared && strings.Contains(p.Why, fmt.Sprintf("the %v back end", kind)) {
			return pool.Open(kind, region)
		}
	}
	return nil, errors.New("the link shares no pages")
}
