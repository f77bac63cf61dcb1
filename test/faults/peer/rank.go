//go:build faults

package main

import (
	"context"
	"errors"
	"fmt"
	"net"

	"github.com/xensock/xensock/btl"
	"github.com/xensock/xensock/internal/link"
	"github.com/xensock/xensock/test/faults"
)

type rank struct {
	*peer
	rank  *btl.Rank
	other int
}

var forever = context.Background()

func (p *peer) newRank() *rank {
	cfg := btl.Config{Size: 2, MCA: btl.MCA{
		btl.Prefix + "backends": "none", btl.Prefix + "region": p.Region,
		btl.Prefix + "if_include": "127.0.0.1", btl.Prefix + "port_min": fmt.Sprint(p.Port),
	}}
	if p.Backend != 0 {
		cfg.MCA[btl.Prefix+"backends"] = p.Backend.String()
	}
	switch p.Fault {
	case faults.Stop, faults.Stutter:
	case faults.Silence:
		cfg.MCA[btl.Prefix+"peer_timeout"] = faults.Timeout.String()
	default:
		cfg.MCA[btl.Prefix+"peer_timeout"] = "0"
	}
	var err error
	if p.Dials == p.DialerLeads {
		cfg.Listener, err = net.Listen("tcp", "127.0.0.1:0")
		must(err)
		p.meet(cfg.Listener.Addr().String())
	} else {
		cfg.Rank, cfg.Rendezvous = 1, p.meet("")
	}
	r := &rank{peer: p, other: 1 - cfg.Rank}
	r.rank, err = btl.Join(forever, cfg)
	must(err)
	return r
}

func (*rank) ownPages() int64 { return cardPages }

// connect has the dialer name its peer first.
func (r *rank) connect() error {
	s := script{r.peer, r}
	if r.Dials {
		return inTurn(s.write(1), r.await(r.switched))()
	}
	return inTurn(r.await(r.switched), s.read(1))()
}

func (r *rank) write(data []byte) error { return r.rank.Send(forever, r.other, 0, data) }

func (r *rank) read(data []byte) (int, error) {
	m, err := r.rank.Recv(forever, r.other, data)
	if err != nil {
		return 0, err
	}
	return m.Size, nil
}

func (r *rank) transfer() error {
	s := script{r.peer, r}
	return inTurn(s.mark("before-send"), s.write(piece), s.mark("after-send"), s.read(piece))()
}

func (*rank) endWriting() error { return nil }

// awaitEnd has nothing to wait for at the dialer, which closes first.
func (r *rank) awaitEnd() error {
	if r.Dials {
		return nil
	}
	_, err := r.rank.Recv(forever, r.other, make([]byte, piece))
	if err == nil {
		return errors.New("there are more messages than were sent")
	} else if errors.Is(err, btl.ErrClosed) {
		return nil
	}
	return err
}

func (r *rank) close() error { return r.rank.Close(forever) }

func (r *rank) path() path {
	p := r.rank.Peers()[r.other]
	return path{p.Path == btl.PathShared, p.RingSize, p.TCP.Sent + p.TCP.Received}
}

func (r *rank) classify(err error) faults.Outcome {
	var blamed *btl.PeerError
	switch {
	case !errors.As(err, &blamed) || blamed.Rank != r.other:
	case errors.Is(err, btl.ErrUnreachable):
		return faults.Unconnected
	case errors.Is(err, link.ErrPeerLost):
		return faults.Lost
	case errors.Is(err, link.ErrTimeout):
		return faults.TimedOut
	}
	return faults.Wrong
}

// abandon leaves a link that has failed to give its pages back unasked.
func (*rank) abandon() {}

func (r *rank) leave() { _ = r.close() } // the failure has been reported
