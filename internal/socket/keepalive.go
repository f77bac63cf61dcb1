package socket

import (
	"sync"

	"golang.org/x/sys/unix"
)

// While a connection's bytes go through a lane, its TCP connection looks idle, and a firewall
// may forget it. Plain TCP would not have been idle. So for as long as the lane is in use, the
// connection has keep-alive settings of ours in place of the program's.
const (
	// probePeriod is the most seconds between two probes.
	probePeriod = 7
	// probeCount is the most that Linux allows. So many unanswered probes take about a quarter of
	// an hour, which is how long TCP would have repeated unanswered data.
	probeCount = 127
)

// keepAliveSettings are a socket's options, in the kernel's units.
type keepAliveSettings struct{ on, idle, interval, count int }

func keepAliveOf(fd int) (s keepAliveSettings, ok bool) {
	var errs [4]error
	s.on, errs[0] = unix.GetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_KEEPALIVE)
	s.idle, errs[1] = unix.GetsockoptInt(fd, unix.IPPROTO_TCP, unix.TCP_KEEPIDLE)
	s.interval, errs[2] = unix.GetsockoptInt(fd, unix.IPPROTO_TCP, unix.TCP_KEEPINTVL)
	s.count, errs[3] = unix.GetsockoptInt(fd, unix.IPPROTO_TCP, unix.TCP_KEEPCNT)
	return s, errs == [4]error{}
}

// apply sets the idle time last, because the kernel then counts it from the last segment, and
// sends at once a probe that is overdue.
func (s keepAliveSettings) apply(fd int) {
	_ = unix.SetsockoptInt(fd, unix.IPPROTO_TCP, unix.TCP_KEEPCNT, s.count)
	_ = unix.SetsockoptInt(fd, unix.IPPROTO_TCP, unix.TCP_KEEPINTVL, s.interval)
	_ = unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_KEEPALIVE, s.on)
	_ = unix.SetsockoptInt(fd, unix.IPPROTO_TCP, unix.TCP_KEEPIDLE, s.idle)
}

// keepAlive is what a connection remembers of the program's settings. Its lock comes after all others.
type keepAlive struct {
	mu      sync.Mutex
	program *keepAliveSettings // nil while they are in force
	users   int                // counts the program's calls that may read or change them
}

// startProbing puts our settings in force, unless the program is looking.
func (c *Conn) startProbing() {
	k := &c.keepAlive
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.program != nil || k.users > 0 || c.is(exported) {
		return
	}
	c.control(func(fd int) {
		program, ok := keepAliveOf(fd)
		if !ok {
			return
		}
		k.program = &program
		keepAliveSettings{1, min(program.idle, probePeriod), min(program.interval, probePeriod), probeCount}.apply(fd)
	})
}

// stopProbing puts the program's settings back.
func (c *Conn) stopProbing() {
	k := &c.keepAlive
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.program != nil {
		c.control(k.program.apply)
		k.program = nil
	}
}

func (k *keepAlive) addUsers(n int) {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.users += n
}

// WithOptions runs a function that may read or set the TCP connection's options. It finds
// them as the program has left them.
func (c *Conn) WithOptions(use func() error) error {
	c.keepAlive.addUsers(1)
	defer c.keepAlive.addUsers(-1)
	c.stopProbing()
	return use()
}

// A prober knows which of a hub's connections have used a lane lately. It belongs to the hub's goroutine.
type prober struct {
	busy, wereBusy map[*Conn]struct{}
}

// noteBusy is for a connection that has moved bytes through a lane since the last tick.
func (p *prober) noteBusy(c *Conn) {
	if p.busy == nil {
		p.busy = map[*Conn]struct{}{}
	}
	p.busy[c] = struct{}{}
	delete(p.wereBusy, c)
	c.startProbing()
}

// tick follows those of all lanes.
func (p *prober) tick() {
	for c := range p.wereBusy {
		c.stopProbing()
	}
	p.wereBusy = p.busy
	p.busy = nil
}
