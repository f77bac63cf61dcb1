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
	job, err := cfg.job(o)
	if err != nil {
		return nil, err
	}
	r := &Rank{rank: job.Rank, report: o.report, closed: make(chan struct{})}
	// The rank reports by itself.
	o.report = false
	joined := make(chan struct{})
	defer close(joined)
	r.component, err = open(modex.Process{Rank: uint32(job.Rank)}, o.Settings, cmp.Or[io.Writer](cfg.Log, os.Stderr), func(c *link.Config) {
		// A peer that calls is served, although the program may never name it.
		c.Spin, c.Arrived = true, func(l *link.Link) {
			<-joined
			if r.courier != nil {
				r.courier.Add(int(l.Peer().Process.Rank))
			}
		}
	})
	if err != nil {
		return nil, err
	}
	cards, err := o.meet(ctx, job, cfg.Listener, r.card(o))
	if err == nil {
		err = r.readCards(cards)
	}
	if err != nil {
		_ = r.component.Close(ctx)
		return nil, fmt.Errorf("%s cannot join its job: %w", r.component.self.Name(), err)
	}
	r.courier = messaging.New(messaging.Config{
		Rank: r.rank, Size: job.Size, Link: r.link, EagerLimit: o.EagerLimit, RingSize: o.ringSize,
		Blame: func(rank int, cause error) error { return &PeerError{rank, r.members[rank].record.Host, cause} },
	})
	for rank, m := range r.members {
		if m.module == "" {
			r.courier.Add(rank)
		}
	}
	return r, nil
}

func (cfg Config) job(o options) (job launch.Job, err error) {
	job = launch.Job{Rank: cfg.Rank, Size: cfg.Size}
	if cfg.Size == 0 {
		if job, err = launch.Read(os.Getenv); errors.Is(err, launch.ErrNone) {
			return job, fmt.Errorf("%w: use one of them, or give a rank, a size and a rendezvous address", err)
		}
	} else if cfg.Size > 1 && o.rendezvous == "" && (cfg.Listener == nil || cfg.Rank != 0) {
		return job, fmt.Errorf("rank %d of %d has no rendezvous address: give all ranks a host:port of rank 0", cfg.Rank, cfg.Size)
	}
	return job, err
}

func (r *Rank) card(o options) []byte {
	c := r.component
	// Nothing in a card can fail to be encoded.
	packed, _ := json.Marshal(card{c.record, []int{messaging.Version}, o.selection, o.exclusivity, o.requireShm, c.xen})
	return packed
}

func (r *Rank) readCards(cards [][]byte) error {
	r.members = make([]member, len(cards))
	for rank, packed := range cards {
		m := &r.members[rank]
		err := json.Unmarshal(packed, &m.card)
		if err == nil {
			m.record, err = modex.Unpack(m.Record, fmt.Sprint("rank ", rank))
		}
		if err != nil {
			return fmt.Errorf("the card of rank %d: %w", rank, err)
		} else if m.record.Process != (modex.Process{Rank: uint32(rank)}) {
			return fmt.Errorf("the card of rank %d has the record of %s", rank, m.record.Name())
		}
	}
	for rank := range r.members {
		m := &r.members[rank]
		m.module, m.why = r.members[r.rank].choose(*m)
	}
	return nil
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
	l := r.component.node().Link(m.record)
	if m.module == ModuleTCP {
		l.KeepOnTCP()
		r.component.Outbid(m.record)
	}
	return l, nil
}
