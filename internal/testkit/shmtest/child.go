package shmtest

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/xensock/xensock/internal/shm"
	"github.com/xensock/xensock/internal/testkit"
)

const childVariable = "SHM_TEST_CHILD"

// Main is a TestMain that lets the test binary play other processes, by the names of their parts.
func Main(m *testing.M, parts map[string]func(args []string) error) {
	play, ok := parts[os.Getenv(childVariable)]
	if !ok {
		os.Exit(m.Run())
	}
	go func() {
		// A child must not outlive the test, however that ends.
		_, _ = io.Copy(io.Discard, os.Stdin)
		os.Exit(1)
	}()
	if err := play(os.Args[1:]); err != nil {
		fmt.Println(err)
		os.Exit(1)
	}
}

// A Child is a process that plays a part of Main.
type Child struct {
	*exec.Cmd
	out *bufio.Reader
}

// StartChild skips the test if the namespaces are not to be had.
func StartChild(t *testing.T, part string, namespaces uintptr, args ...string) *Child {
	t.Helper()
	cmd := exec.Command(os.Args[0], args...)
	cmd.Env = append(os.Environ(), childVariable+"="+part)
	if namespaces != 0 {
		cmd.SysProcAttr = &syscall.SysProcAttr{
			Cloneflags:  namespaces | syscall.CLONE_NEWUSER,
			UidMappings: []syscall.SysProcIDMap{{HostID: os.Geteuid(), Size: 1}},
			GidMappings: []syscall.SysProcIDMap{{HostID: os.Getegid(), Size: 1}},
		}
	}
	_, err := cmd.StdinPipe()
	testkit.Check(t, err)
	out, err := cmd.StdoutPipe()
	testkit.Check(t, err)
	cmd.Stderr = cmd.Stdout
	if err = cmd.Start(); err != nil && namespaces != 0 {
		t.Skip("no user namespaces:", err)
	}
	testkit.Check(t, err)
	c := &Child{cmd, bufio.NewReader(out)}
	t.Cleanup(func() { c.Kill() })
	return c
}

func (c *Child) Line() string {
	line, _ := c.out.ReadString('\n')
	return strings.TrimSpace(line)
}

// Kill returns what the child had still to say.
func (c *Child) Kill() string {
	_ = c.Process.Kill() // it may have ended already
	rest, _ := io.ReadAll(c.out)
	_ = c.Wait()
	return string(rest)
}

// OfferForEver is the part of a child that offers a page of nines.
func OfferForEver(b shm.Backend, err error) error {
	if err != nil {
		return err
	}
	p, ticket, err := b.Offer(b.Identity(), shm.PageSize)
	if err != nil {
		return err
	}
	Fill(p, 9)
	fmt.Printf("%x %x\n", b.Identity().Scope, ticket)
	select {}
}

// Offered reads what OfferForEver has printed.
func (c *Child) Offered(t *testing.T, kind shm.Kind) (shm.Identity, shm.Ticket) {
	t.Helper()
	var scope, ticket []byte
	line := c.Line()
	if _, err := fmt.Sscanf(line, "%x %x", &scope, &ticket); err != nil {
		t.Fatalf("the child said %q", line)
	}
	return shm.Identity{Kind: kind, Scope: [16]byte(scope)}, ticket
}

// CheckAdvice returns an error unless err wraps errno and ends in advice that contains
// cure. If cure is empty, there must be no advice.
func CheckAdvice(err error, errno unix.Errno, cure string) error {
	_, advice, _ := strings.Cut(fmt.Sprint(err), " (")
	if !errors.Is(err, errno) || !strings.Contains(advice, cure) || cure == "" && advice != "" {
		return fmt.Errorf("got %q, want %q with the cure %q", fmt.Sprint(err), errno.Error(), cure)
	}
	return nil
}

// WithLimit lowers one of the process's limits for a while.
func WithLimit(resource int, limit uint64, do func() error) error {
	var before unix.Rlimit
	if err := unix.Getrlimit(resource, &before); err != nil {
		return err
	}
	if err := unix.Setrlimit(resource, &unix.Rlimit{Cur: limit, Max: before.Max}); err != nil {
		return err
	}
	return errors.Join(do(), unix.Setrlimit(resource, &before))
}

func SayOK(err error) error {
	if err == nil {
		fmt.Println("ok")
	}
	return err
}

// CheckCures checks the advice that explain gives for each errno. Any that is not
// among the cures must get none.
func CheckCures(t *testing.T, name string, explain func(error) error, cures map[unix.Errno]string) {
	for _, errno := range []unix.Errno{
		unix.ENOENT, unix.ENOTDIR, unix.EACCES, unix.EPERM, unix.EROFS, unix.EMFILE, unix.ENFILE, unix.ENOMEM,
		unix.ENOSPC, unix.EDQUOT, unix.EINVAL, unix.ENODEV, unix.ENOLCK, unix.EOPNOTSUPP, unix.EAGAIN, unix.EIO,
	} {
		if err := CheckAdvice(explain(errno), errno, cures[errno]); err != nil {
			t.Errorf("%s: %v", name, err)
		}
	}
}

// WantOK runs a child that must end in SayOK.
func WantOK(t *testing.T, part string, args ...string) {
	c := StartChild(t, part, 0, args...)
	if line := c.Line(); line != "ok" {
		t.Errorf("%s: %s\n%s", part, line, c.Kill())
	}
}

// WithSpareAddresses runs do while the process can map only so many more bytes.
func WithSpareAddresses(spare uint64, do func() error) error {
	var pages uint64
	if _, err := fmt.Sscan(string(testkit.Must(os.ReadFile("/proc/self/statm"))), &pages); err != nil {
		return err
	}
	return WithLimit(unix.RLIMIT_AS, pages*uint64(os.Getpagesize())+spare, do)
}
