//go:build guests && long

package xen

import (
	"bytes"
	"encoding/gob"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"net/rpc"
	"os"
	"runtime"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/xensock/xensock/internal/shm"
	"github.com/xensock/xensock/internal/sys/memmap"
	sysxen "github.com/xensock/xensock/internal/sys/xen"
	"github.com/xensock/xensock/internal/testkit/shmtest"
)

// A XenActor is a process in a guest that does what the test on the host says.
// It has one offer, one view and one area at a time.
type XenActor struct {
	backend   shm.Backend
	own, peer shm.Pages
	area      shm.Area
	events    shm.Events
	gone      chan error
	listener  net.Listener
}

// A XenCue is the argument of every method of XenActor.
type XenCue struct {
	Peer    shm.DomainID
	Pages   int
	Ticket  shm.Ticket
	Count   int
	Fill    byte
	Time    time.Duration
	Address string // of the other actor, for the one that goes first
}

// A XenAnswer is the result of every method of XenActor.
type XenAnswer struct {
	Ticket shm.Ticket
	Text   string
	Space  shm.Space
	Time   time.Duration
}

func (c XenCue) peer() shm.Identity { return shm.Identity{Kind: shm.Xen, Domain: c.Peer} }

func serveXenActor() {
	server := rpc.NewServer()
	if err := server.Register(new(XenActor)); err != nil {
		panic(err)
	}
	server.ServeConn(pipes{os.Stdin, os.Stdout})
}

type pipes struct {
	io.Reader
	io.WriteCloser
}

// labelled puts what errors.Is would say into the text, which is all that RPC carries.
func labelled(err error) error {
	for label, target := range map[string]error{"elsewhere": shm.ErrElsewhere, "no space": shm.ErrNoSpace, "absent": shm.ErrAbsent, "permission": fs.ErrPermission} {
		if errors.Is(err, target) {
			return fmt.Errorf("[%s] %w", label, err)
		}
	}
	return err
}

func (a *XenActor) Open(XenCue, *XenAnswer) (err error) {
	a.backend, err = Open()
	return labelled(err)
}

func (a *XenActor) DropRoot(XenCue, *XenAnswer) error { return syscall.Setuid(65534) }

func (a *XenActor) Die(XenCue, *XenAnswer) error { return unix.Kill(os.Getpid(), unix.SIGKILL) }

func (a *XenActor) Space(_ XenCue, r *XenAnswer) error {
	r.Space = a.backend.Space()
	return nil
}

func (a *XenActor) Health(XenCue, *XenAnswer) error { return a.backend.(*Backend).Health() }

func (a *XenActor) HostID(_ XenCue, r *XenAnswer) (err error) {
	r.Text, err = HostID()
	return err
}

func (a *XenActor) Offer(c XenCue, r *XenAnswer) error {
	pages, ticket, err := a.backend.Offer(c.peer(), c.Pages*shm.PageSize)
	if err == nil {
		a.own, r.Ticket = pages, ticket
		shmtest.Fill(pages, c.Fill)
	}
	return labelled(err)
}

func (a *XenActor) Map(c XenCue, _ *XenAnswer) error {
	pages, err := a.backend.Map(c.peer(), c.Ticket, c.Pages*shm.PageSize)
	if err == nil {
		a.peer = pages
	}
	return labelled(err)
}

// MapRaw asks the hypervisor for a ticket's pages with the protection Count, past
// the back end's own checks.
func (a *XenActor) MapRaw(c XenCue, _ *XenAnswer) error {
	ticket, err := parseTicket(c.Ticket, c.Pages)
	if err != nil {
		return err
	}
	mapping, err := a.backend.(*Backend).mapper.Map(sysxen.Domain(c.Peer), ticket.refs, c.Count)
	if err != nil {
		return err
	}
	return mapping.Close()
}

// GrantRaw grants and frees pages without the ledger, so that only the kernel counts.
func (a *XenActor) GrantRaw(c XenCue, _ *XenAnswer) error {
	g, err := a.backend.(*Backend).allocator.Grant(sysxen.Domain(c.Peer), c.Pages, sysxen.ReadOnly)
	if err != nil || c.Count > 0 {
		return err // Count keeps them
	}
	return g.Free()
}

// UsePorts leaves the guest Count event channels.
func (a *XenActor) UsePorts(c XenCue, _ *XenAnswer) error {
	var taken []*sysxen.Channel
	for {
		channel, err := sysxen.Listen(sysxen.Domain(c.Peer))
		if errors.Is(err, unix.ENOSPC) {
			break
		} else if err != nil {
			return err
		}
		taken = append(taken, channel)
	}
	for _, channel := range taken[:c.Count] {
		channel.Close()
	}
	return nil
}

// UseWatches takes the guest's whole quota of xenstore watches.
func (a *XenActor) UseWatches(XenCue, *XenAnswer) error {
	for range 1000 {
		if w := a.backend.(*Backend).store.Watch("data/unused"); w.Refused != nil {
			return nil
		}
	}
	return errors.New("watches do not run out")
}

// SpareWatches counts the watches that the guest can still have, by taking them for a moment.
func (a *XenActor) SpareWatches(_ XenCue, answer *XenAnswer) error {
	for spare := range 1000 {
		w := a.backend.(*Backend).store.Watch("data/unused")
		defer w.Close()
		if w.Refused != nil {
			answer.Text = fmt.Sprint(spare, " spare")
			return nil
		}
	}
	return errors.New("watches do not run out")
}

// ForgeHostID does in a guest what only dom0 may.
func (a *XenActor) ForgeHostID(c XenCue, _ *XenAnswer) error {
	store, err := sysxen.OpenStore()
	if err != nil {
		return err
	}
	defer store.Close()
	return labelled(store.SetHostID(sysxen.Domain(c.Peer), "forged"))
}

// Expect checks all of the view but the part that Join takes.
func (a *XenActor) Expect(c XenCue, _ *XenAnswer) error {
	mem := a.peer.Bytes()
	for _, part := range [][]byte{mem[:lifeOffset], mem[shm.PageSize:]} {
		if n := bytes.Count(part, []byte{c.Fill}); n != len(part) {
			return fmt.Errorf("only %d of %d bytes are %d", n, len(part), c.Fill)
		}
	}
	return nil
}

func (a *XenActor) Join(XenCue, *XenAnswer) error {
	gone := make(chan error, 2)
	events, err := a.backend.(shm.Notifier).Join(a.own, a.peer, func(err error) { gone <- err })
	if err == nil {
		a.events, a.gone = events, gone
	}
	return labelled(err)
}

// Gone answers with why the peer is gone, or with nothing after Time.
func (a *XenActor) Gone(c XenCue, r *XenAnswer) error {
	select {
	case err := <-a.gone:
		r.Text = err.Error()
	case <-time.After(c.Time):
	}
	return nil
}

func (a *XenActor) Leave(XenCue, *XenAnswer) error {
	return errors.Join(a.events.Close(), a.own.Close(), a.peer.Close())
}

func (a *XenActor) CloseOffer(XenCue, *XenAnswer) error { return a.own.Close() }

func (a *XenActor) Close(XenCue, *XenAnswer) error { return a.backend.Close() }

// Rally passes a number to and fro Count times, and sleeps for each. A lost
// wake-up stops it for good. Fill is 1 at the end that serves.
func (a *XenActor) Rally(c XenCue, r *XenAnswer) error {
	mine, theirs := &memmap.Words(a.own.Bytes())[0], &memmap.Words(a.peer.Bytes())[0]
	turn := func() {
		next := mine.Load() + 1
		for theirs.Load() < next-uint64(c.Fill) {
			a.events.Wait()
		}
		mine.Store(next)
		a.events.Wake()
	}
	start := time.Now()
	allocations := testing.AllocsPerRun(c.Count-1, turn)
	r.Time = time.Since(start) / time.Duration(c.Count)
	if allocations > 0 {
		return fmt.Errorf("a turn makes %v allocations", allocations)
	}
	return nil
}

// Sleep checks that Wait sleeps, and that Interrupt and Close end it.
func (a *XenActor) Sleep(XenCue, *XenAnswer) error {
	a.events.Interrupt()
	a.events.Wait()
	for _, end := range []func(){a.events.Interrupt, a.events.Interrupt, func() { a.events.Close() }} {
		returned := make(chan struct{})
		for early := 0; ; early++ {
			go func() { a.events.Wait(); returned <- struct{}{} }()
			if !within(200*time.Millisecond, returned) {
				break
			} else if early == 3 {
				return errors.New("Wait does not sleep")
			}
		}
		end()
		if !within(5*time.Second, returned) {
			return errors.New("Wait cannot be ended")
		}
	}
	// None of these may block, or touch a descriptor, after Close.
	a.events.Wake()
	a.events.Interrupt()
	a.events.Wait()
	return a.events.Close()
}

func (a *XenActor) Procs(c XenCue, _ *XenAnswer) error {
	runtime.GOMAXPROCS(c.Count)
	return nil
}

// Crowd checks that the ends of Count links sleep without a thread each, and wake.
func (a *XenActor) Crowd(c XenCue, _ *XenAnswer) error {
	self := XenCue{Peer: a.backend.Identity().Domain, Pages: 1}
	ends, offers := make([]XenActor, 2*c.Count), make([]XenAnswer, 2*c.Count)
	for _, step := range []func(i int) error{
		func(i int) error { ends[i].backend = a.backend; return ends[i].Offer(self, &offers[i]) },
		func(i int) error { self.Ticket = offers[i^1].Ticket; return ends[i].Map(self, nil) },
		func(i int) error { return ends[i].Join(self, nil) },
	} {
		for i := range ends {
			if err := step(i); err != nil {
				return err
			}
		}
	}
	woken := make(chan struct{})
	for _, end := range ends {
		go func() {
			for memmap.Words(end.peer.Bytes())[0].Load() == 0 {
				end.events.Wait()
			}
			woken <- struct{}{}
		}()
	}
	time.Sleep(time.Second)
	if threads, err := os.ReadDir("/proc/self/task"); err != nil {
		return err
	} else if len(threads) > 16 {
		return fmt.Errorf("%d sleepers have %d threads", len(ends), len(threads))
	}
	for _, end := range ends {
		memmap.Words(end.own.Bytes())[0].Store(1)
		end.events.Wake()
		if !within(10*time.Second, woken) {
			return errors.New("a wake-up was lost")
		}
	}
	var err error
	for _, end := range ends {
		err = errors.Join(err, end.Leave(self, nil))
	}
	return err
}

func within(limit time.Duration, c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	case <-time.After(limit):
		return false
	}
}

func (a *XenActor) Listen(c XenCue, r *XenAnswer) (err error) {
	if a.listener, err = net.Listen("tcp", c.Address+":0"); err == nil {
		r.Text = a.listener.Addr().String()
	}
	return err
}

// Cycle makes and ends Count links with another actor, over a connection of their own.
func (a *XenActor) Cycle(c XenCue, _ *XenAnswer) error {
	connect := func() (net.Conn, error) { return net.Dial("tcp", c.Address) }
	if c.Address == "" {
		connect = a.listener.Accept
	}
	conn, err := connect()
	if err != nil {
		return err
	}
	defer conn.Close()
	out, in := gob.NewEncoder(conn), gob.NewDecoder(conn)
	// Links come in batches, because on a busy machine each message between two
	// emulated guests takes many milliseconds.
	links, tickets := make([]XenActor, 50), make([]shm.Ticket, 50)
	exchange := func() error { return errors.Join(out.Encode(tickets), in.Decode(&tickets)) }
	each := func(step func(link *XenActor, ticket *shm.Ticket) error) func() error {
		return func() (err error) {
			for i := 0; i < len(links) && err == nil; i++ {
				err = step(&links[i], &tickets[i])
			}
			return err
		}
	}
	steps := []func() error{
		each(func(link *XenActor, ticket *shm.Ticket) (err error) {
			link.backend = a.backend
			link.own, *ticket, err = a.backend.Offer(c.peer(), c.Pages*shm.PageSize)
			return err
		}),
		exchange,
		each(func(link *XenActor, ticket *shm.Ticket) (err error) {
			link.peer, err = a.backend.Map(c.peer(), *ticket, c.Pages*shm.PageSize)
			return err
		}),
		exchange, // one end may leave before the other joins, but not before it maps
		each(func(link *XenActor, _ *shm.Ticket) error { return link.Join(c, nil) }),
		each(func(link *XenActor, _ *shm.Ticket) error {
			link.events.Interrupt()
			link.events.Wait()
			if len(link.gone) > 0 {
				return <-link.gone
			}
			return link.Leave(c, nil)
		}),
	}
	for done := 0; done < c.Count; done += len(links) {
		for _, step := range steps {
			if err := step(); err != nil {
				return fmt.Errorf("after %d links: %w", done, err)
			}
		}
	}
	return nil
}
