package grant

import (
	"bufio"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"

	. "github.com/xensock/xensock/internal/testkit"
)

const childVariable = "GRANT_TEST_CHILD"

// TestMain lets the test binary play other processes.
func TestMain(m *testing.M) {
	children := map[string]func(args []string) error{
		"offer":      offerChild,
		"stress":     stressChild,
		"full tmpfs": fullTmpfsChild,
		"no files":   noFilesChild,
		"no memory":  noAddressSpaceChild,
	}
	play, ok := children[os.Getenv(childVariable)]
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

type child struct {
	*exec.Cmd
	out *bufio.Reader
}

// startChild skips the test if the namespaces are not to be had.
func startChild(t *testing.T, part string, namespaces uintptr, args ...string) *child {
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
	Check(t, err)
	out, err := cmd.StdoutPipe()
	Check(t, err)
	cmd.Stderr = cmd.Stdout
	if err = cmd.Start(); err != nil && namespaces != 0 {
		t.Skip("no user namespaces:", err)
	}
	Check(t, err)
	c := &child{cmd, bufio.NewReader(out)}
	t.Cleanup(func() { c.kill() })
	return c
}

func (c *child) line() string {
	line, _ := c.out.ReadString('\n')
	return strings.TrimSpace(line)
}

// kill returns what the child had still to say.
func (c *child) kill() string {
	_ = c.Process.Kill() // it may have ended already
	rest, _ := io.ReadAll(c.out)
	_ = c.Wait()
	return string(rest)
}

// offerChild offers a page of nines, from the region named or else locally.
func offerChild(args []string) error {
	open := OpenLocal
	if len(args) > 0 {
		open = func() (Backend, error) { return OpenRegion(args[0]) }
	}
	b, err := open()
	if err != nil {
		return err
	}
	p, ticket, err := b.Offer(b.Identity(), PageSize)
	if err != nil {
		return err
	}
	fill(p, 9)
	fmt.Printf("%x %x\n", b.Identity().Scope, ticket)
	select {}
}

func (c *child) offer(t *testing.T, kind Kind) (Identity, Ticket) {
	t.Helper()
	var scope, ticket []byte
	line := c.line()
	if _, err := fmt.Sscanf(line, "%x %x", &scope, &ticket); err != nil {
		t.Fatalf("the child said %q", line)
	}
	return Identity{Kind: kind, Scope: [16]byte(scope)}, ticket
}
