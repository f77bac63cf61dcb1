package vmnet

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/xensock/xensock/grant"
	"github.com/xensock/xensock/internal/shm/region"
)

const (
	// mediumVariable names what the tests run over, as open takes it. The default
	// is a new region file for each. The Xen back end's tests set it in their Xen guests.
	mediumVariable = "VMNET_TEST_MEDIUM"
	// childVariable has the test binary play another process: see play.
	childVariable = "VMNET_TEST_CHILD"

	patience = 30 * time.Second
)

func TestMain(m *testing.M) {
	part := os.Getenv(childVariable)
	if part == "" {
		os.Exit(m.Run())
	}
	go func() {
		// A child must not outlive the test, however that ends.
		_, _ = io.Copy(io.Discard, os.Stdin)
		os.Exit(1)
	}()
	fmt.Println(play(part))
	os.Exit(1)
}

// play takes "echo PORT", "dial DOMAIN PORT" or "connect DOMAIN PORT". It prints
// a line when it is ready, and carries on until it is killed.
func play(part string) error {
	b, err := open(os.Getenv(mediumVariable))
	if err != nil {
		return err
	}
	var domain grant.DomainID
	var port uint16
	if _, err := fmt.Sscanf(part, "echo %d", &port); err == nil {
		l, err := Listen(b, port)
		if err != nil {
			return err
		}
		fmt.Println("ready", b.Identity().Domain, l.Port())
		return echo(l)
	}
	if _, err := fmt.Sscan(part, &part, &domain, &port); err != nil {
		return err
	}
	call, err := Dial(context.Background(), b, domain, port)
	if err != nil {
		return err
	}
	if part == "connect" {
		c, err := call.Connect(context.Background())
		if err != nil {
			return err
		}
		if _, err := c.Write([][]byte{[]byte("last words")}); err != nil {
			return err
		}
	}
	fmt.Println("ready 0 0")
	time.Sleep(time.Hour)
	return errors.New("nobody killed this child")
}

// echo tells each caller its domain in four digits, connects, and returns what
// comes.
func echo(l *Listener) error {
	for {
		call, err := l.Accept()
		if err != nil {
			return err
		}
		go func() {
			fmt.Fprintf(call, "%04d", call.Peer())
			c, err := call.Connect(context.Background())
			call.Close()
			if err == nil {
				defer c.Close()
				s := newStream(c)
				_, _ = io.Copy(s, s) // the caller judges what it got
			}
		}()
	}
}

func open(medium string) (grant.Backend, error) {
	switch medium {
	case "xen":
		return grant.OpenXen()
	case "ivshmem":
		return grant.OpenRegion("")
	}
	return grant.OpenRegion(medium)
}

// A site is a back end, and the medium by which other processes can join it.
type site struct {
	grant.Backend
	t      *testing.T
	medium string
}

func newSite(t *testing.T) site {
	if medium := os.Getenv(mediumVariable); medium != "" {
		return site{t: t, medium: medium}.another()
	}
	return newRegion(t, 16<<20)
}

func newRegion(t *testing.T, size int64) site {
	path := filepath.Join(t.TempDir(), "region")
	check(t, os.WriteFile(path, nil, 0o600))
	check(t, os.Truncate(path, size))
	return site{t: t, medium: path}.another()
}

// another opens the medium again, as a second process would.
func (s site) another() site {
	b, err := open(s.medium)
	check(s.t, err)
	s.t.Cleanup(func() { check(s.t, b.Close()) })
	return site{b, s.t, s.medium}
}

func (s site) directory() region.Directory {
	d, err := s.Backend.(regionBackend).Directory()
	check(s.t, err)
	return d
}

func (s site) domain() grant.DomainID { return s.Identity().Domain }

func (s site) listen() *Listener {
	s.t.Helper()
	l, err := Listen(s.Backend, 0)
	check(s.t, err)
	s.t.Cleanup(func() { l.Close() })
	return l
}

func (s site) keep(call *Call, err error) *Call {
	s.t.Helper()
	check(s.t, err)
	s.t.Cleanup(func() { call.Close() })
	check(s.t, call.SetDeadline(time.Now().Add(patience)))
	return call
}

func (s site) dial(port uint16) *Call {
	s.t.Helper()
	ctx, cancel := context.WithTimeout(s.t.Context(), patience)
	defer cancel()
	return s.keep(Dial(ctx, s.Backend, s.domain(), port))
}

func (s site) call(l *Listener) (dialled, accepted *Call) {
	s.t.Helper()
	return s.dial(l.Port()), s.keep(l.Accept())
}

// connectBoth returns the result at each end.
func connectBoth(t *testing.T, calls ...*Call) (channels [2]*Channel, errs [2]error) {
	done := make(chan struct{})
	for i, call := range calls {
		go func() {
			channels[i], errs[i] = call.Connect(t.Context())
			call.Close()
			done <- struct{}{}
		}()
	}
	for range calls {
		<-done
	}
	for _, c := range channels {
		if c != nil {
			t.Cleanup(c.Close)
		}
	}
	return channels, errs
}

func (s site) channels(l *Listener) (a, b *Channel) {
	s.t.Helper()
	dialled, accepted := s.call(l)
	ends, errs := connectBoth(s.t, dialled, accepted)
	check(s.t, errors.Join(errs[:]...))
	return ends[0], ends[1]
}

// A child is another process.
type child struct {
	*exec.Cmd
	out *bufio.Reader
}

func (s site) start(format string, args ...any) child {
	cmd := exec.Command(os.Args[0])
	cmd.Env = append(os.Environ(), mediumVariable+"="+s.medium, childVariable+"="+fmt.Sprintf(format, args...))
	_, err := cmd.StdinPipe()
	check(s.t, err)
	out, err := cmd.StdoutPipe()
	check(s.t, err)
	cmd.Stderr = cmd.Stdout
	check(s.t, cmd.Start())
	c := child{cmd, bufio.NewReader(out)}
	s.t.Cleanup(c.kill)
	return c
}

// ready waits for the child's line, and returns the port in it.
func (c child) ready(t *testing.T) (port uint16) {
	t.Helper()
	line, _ := c.out.ReadString('\n')
	if _, err := fmt.Sscanf(line, "ready %d %d", new(int), &port); err != nil {
		t.Fatalf("the child said %q", line)
	}
	return port
}

func (c child) kill() {
	_ = c.Process.Kill() // it may have ended already
	_ = c.Wait()
}

// A stream makes a Channel wait, by nothing but Watch. It is for one goroutine.
type stream struct {
	c     *Channel
	woken chan struct{}
}

func newStream(c *Channel) stream { return stream{c, make(chan struct{}, 1)} }

func (s stream) sleep(writable bool) error {
	err := s.c.Watch(func() {
		_ = s.c.Watch(nil, false) // fails only after Close
		select {
		case s.woken <- struct{}{}:
		default:
		}
	}, writable)
	if err != nil {
		return err
	}
	select {
	case <-s.woken:
		return nil
	case <-time.After(patience):
		return errors.New("ready was not called")
	}
}

func (s stream) Read(p []byte) (int, error) {
	for {
		if n, err := s.c.Read(p); n > 0 || err != nil {
			return n, err
		} else if err := s.sleep(false); err != nil {
			return 0, err
		}
	}
}

func (s stream) Write(p []byte) (total int, err error) {
	for {
		half := (total + len(p)) / 2
		n, err := s.c.Write([][]byte{p[total:half], nil, p[half:]})
		total += n
		if total == len(p) || err != nil {
			return total, err
		} else if err := s.sleep(true); err != nil {
			return total, err
		}
	}
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantError(t *testing.T, err, target error, phrase string) {
	t.Helper()
	if err == nil || target != nil && !errors.Is(err, target) || !strings.Contains(err.Error(), phrase) {
		t.Fatalf("got %v, want %v with %q", err, target, phrase)
	}
}

func send(t *testing.T, w io.Writer, text string) {
	t.Helper()
	_, err := io.WriteString(w, text)
	check(t, err)
}

func expect(t *testing.T, r io.Reader, want string) {
	t.Helper()
	got := make([]byte, len(want))
	if _, err := io.ReadFull(r, got); err != nil || string(got) != want {
		t.Fatalf("read %.40q, %v; want %.40q", got, err, want)
	}
}

func expectEnd(t *testing.T, r io.Reader, target error, phrase string) {
	t.Helper()
	_, err := r.Read(make([]byte, 1))
	wantError(t, err, target, phrase)
}

func eventually[T comparable](t *testing.T, what string, want T, state func() T) {
	t.Helper()
	end := time.Now().Add(patience)
	for got := state(); got != want; got = state() {
		if time.Now().After(end) {
			t.Fatalf("%s: %+v, want %+v", what, got, want)
		}
		time.Sleep(10 * time.Millisecond)
	}
}
