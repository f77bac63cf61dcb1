// Package btl carries messages between the ranks of a job, through shared memory
// where two ranks can share it and through TCP elsewhere.
//
// A Go program calls [Join], and uses the [Rank] that it returns to send,
// receive, put and get. Launching, matching and collectives are left to MPI.
// [Open], [Component] and [Settings] give access to the part that also runs
// under Open MPI: the parameters, back ends, listeners and bids.
//
// Any process that has read a rank's record is trusted as a peer of that rank,
// and Join gives the records only to those who prove the job's key: see
// [Config.Key]. A peer can touch only the buffers whose keys it knows, and if
// it breaks the protocol, only its own link ends. Messages are not encrypted.
package btl

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"syscall"

	"github.com/xensock/xensock/internal/link"
	"github.com/xensock/xensock/internal/messaging"
	"github.com/xensock/xensock/internal/node"
	"github.com/xensock/xensock/internal/rank/component"
	"github.com/xensock/xensock/internal/rank/launch"
	"github.com/xensock/xensock/modex"
)

// Config says how to join a job. Under mpirun or srun, the zero Config will do.
type Config struct {
	// MCA overrides the environment's OMPI_MCA_ variables.
	MCA MCA
	// Rank and Size place the process in a job that no launcher describes. If Size
	// is 0, both come from the environment.
	Rank, Size int
	// Rendezvous is the host:port at which rank 0 listens and the others call. It
	// overrides btl_xensock_rendezvous.
	Rendezvous string
	// Listener is where rank 0 waits for the others instead. Join closes it.
	Listener net.Listener
	// Key is a secret that all ranks share. If it is empty, Join takes the first
	// of btl_xensock_key, the key of Open MPI 4.1's mpirun, and the file
	// ~/.xensock.key, which it creates if need be. Without any of them, the job
	// can meet only on loopback, and only with ranks of the same user.
	Key string
	// Exchange, if set, takes the place of the rendezvous and its key, for a program that
	// starts its ranks itself. It hands this rank's card to the others, and returns the
	// cards of all ranks in order. Cards hold secrets, so nobody else may see them. It
	// must return when ctx ends; peer_timeout does not limit it.
	Exchange func(ctx context.Context, card []byte) ([][]byte, error)
	// Log takes warnings and the report. If nil, standard error does.
	Log io.Writer
}

// Join returns once all ranks of the job have called it. It gives up when ctx
// ends or peer_timeout has passed, and names the ranks that are missing.
func Join(ctx context.Context, cfg Config) (*Rank, error) {
	if cfg.Listener != nil {
		defer cfg.Listener.Close()
	}
	r, err := cfg.join(ctx)
	switch {
	case errors.Is(err, syscall.EMFILE):
		var limit syscall.Rlimit
		// This cannot fail for a resource that exists.
		_ = syscall.Getrlimit(syscall.RLIMIT_NOFILE, &limit)
		return nil, fmt.Errorf("%w (this process may have %d, and each peer takes one: raise ulimit -n)", err, limit.Cur)
	case errors.Is(err, syscall.ENFILE):
		return nil, fmt.Errorf("%w (raise the sysctl fs.file-max)", err)
	}
	return r, err
}

func (cfg Config) join(ctx context.Context) (*Rank, error) {
	o, err := cfg.options(os.Environ())
	if err != nil {
		return nil, err
	}
	o.Job, err = cfg.job(o)
	if err != nil {
		return nil, err
	}
	r := &Rank{rank: o.Job.Rank, closed: make(chan struct{})}
	joined := make(chan struct{})
	defer close(joined)
	// A peer that calls is served, although the program may never name it.
	arrived := func(p *node.Peer) {
		<-joined
		if r.endpoint != nil {
			r.endpoint.Add(int(p.Record.Process.Rank))
		}
	}
	log := cmp.Or[io.Writer](cfg.Log, os.Stderr)
	r.component, err = component.Open(modex.Process{Rank: uint32(r.rank)}, o.Settings, log, arrived)
	if err != nil {
		return nil, err
	}
	// Nothing in a card can fail to be encoded.
	own, _ := json.Marshal(card{r.component.Packed, []int{messaging.Version}, o.selection, o.Exclusivity, o.RequireShm, r.component.HasXen})
	cards, err := cfg.meet(ctx, o, own)
	if err == nil {
		r.members, err = readCards(cards, r.rank)
	}
	if err != nil {
		_ = r.component.Close(ctx)
		return nil, fmt.Errorf("%s cannot join its job: %w", r.component.Self.Name(), err)
	}
	r.endpoint = messaging.New(messaging.Config{
		Rank: r.rank, Size: o.Job.Size, Link: r.link, Probe: r.probe, EagerLimit: o.EagerLimit, RingSize: o.RingSize,
		PeerError: func(rank int, cause error) error { return &PeerError{rank, r.members[rank].record.Host, cause} },
	})
	for rank, m := range r.members {
		if m.module == "" {
			r.endpoint.Add(rank)
		}
	}
	return r, nil
}

// meet returns the cards of all ranks.
func (cfg Config) meet(ctx context.Context, o options, card []byte) ([][]byte, error) {
	if cfg.Exchange == nil {
		return o.Meet(ctx, card)
	}
	if o.Job.Rank < 0 || o.Job.Rank >= o.Job.Size {
		return nil, fmt.Errorf("a job of size %d has no rank %d: ranks count from 0", o.Job.Size, o.Job.Rank)
	}
	cards, err := cfg.Exchange(ctx, card)
	if err == nil && len(cards) != o.Job.Size {
		err = fmt.Errorf("its Exchange has returned %d cards for %d ranks", len(cards), o.Job.Size)
	}
	return cards, err
}

func (cfg Config) job(o options) (launch.Job, error) {
	if cfg.Size == 0 {
		job, err := launch.Read(os.Getenv)
		if errors.Is(err, launch.ErrNone) {
			err = fmt.Errorf("%w: use one of them, or give a rank, a size and a rendezvous address", err)
		}
		return job, err
	}
	if cfg.Size > 1 && cfg.Exchange == nil && o.Address == "" && (cfg.Listener == nil || cfg.Rank != 0) {
		return launch.Job{}, fmt.Errorf("rank %d of %d has no rendezvous address: give all ranks a host:port of rank 0", cfg.Rank, cfg.Size)
	}
	return launch.Job{Rank: cfg.Rank, Size: cfg.Size}, nil
}

// link is called once for each peer, on first use.
func (r *Rank) link(rank int) (*link.Link, error) {
	m := r.members[rank]
	switch m.module {
	case "":
		return nil, fmt.Errorf("%w: %s", ErrUnreachable, m.why)
	case ModuleSelf:
		return nil, nil
	}
	l := r.component.Node.Peer(m.record).Link
	if m.module == ModuleTCP {
		l.KeepOnTCP()
		r.component.Outbid(m.record)
	}
	return l, nil
}

func (r *Rank) probe(ctx context.Context, rank int) error {
	return r.component.Node.Probe(ctx, r.members[rank].record)
}
