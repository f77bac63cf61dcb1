//go:build full

package realhost

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"golang.org/x/crypto/ssh"

	"github.com/xensock/xensock/internal/base/syncx"
	. "github.com/xensock/xensock/internal/testkit"
)

// patience limits each boot and each command. On busy cores they take minutes.
const patience = 15 * time.Minute

// user has no privilege but sudo.
const user = "alice"

// A machine is the host or a guest, as its user reaches it by ssh.
type machine struct {
	name string
	key  ssh.Signer
	dial func(context.Context) (net.Conn, error)
	// alive ends with the host's QEMU.
	alive context.Context
	login *ssh.Client
}

// await tries until it succeeds.
func (m *machine) await(t *testing.T, what string, try func(context.Context) error) {
	t.Helper()
	ctx, cancel := context.WithTimeout(m.alive, patience)
	defer cancel()
	start := time.Now()
	for err := try(ctx); err != nil; err = try(ctx) {
		if !syncx.Sleep(ctx, 3*time.Second) {
			t.Fatalf("%s: gave up waiting for %s: %v: %v", m.name, what, context.Cause(ctx), err)
		}
	}
	t.Logf("%s: waited %.0f s for %s", m.name, time.Since(start).Seconds(), what)
}

// logIn replaces the user's login with a new one, once the machine has finished booting.
func (m *machine) logIn(t *testing.T) {
	t.Helper()
	m.await(t, "a login", m.connect)
	m.await(t, "the end of the boot", func(ctx context.Context) error {
		state, err := m.exec(ctx, "systemctl is-system-running --wait", nil)
		if state == "degraded\n" {
			t.Errorf("%s has failed units:\n%s", m.name, m.output(t, "systemctl --failed"))
			return nil
		}
		return err
	})
}

func (m *machine) connect(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, patience/5)
	defer cancel()
	conn, err := m.dial(ctx)
	if err != nil {
		return err
	}
	defer context.AfterFunc(ctx, func() { conn.Close() })()
	client, channels, requests, err := ssh.NewClientConn(conn, m.name, &ssh.ClientConfig{
		User:            user,
		Auth:            []ssh.AuthMethod{ssh.PublicKeys(m.key)},
		HostKeyCallback: ssh.FixedHostKey(m.key.PublicKey()),
	})
	if err != nil {
		return err
	}
	if m.login != nil {
		m.login.Close()
	}
	m.login = ssh.NewClient(client, channels, requests)
	return nil
}

// exec returns a script's standard output. Its standard error is part of the error.
func (m *machine) exec(ctx context.Context, script string, stdin io.Reader) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	login := m.login
	defer context.AfterFunc(ctx, func() { login.Close() })()
	session, err := login.NewSession()
	if err != nil {
		return "", err
	}
	defer session.Close()
	var stdout, stderr bytes.Buffer
	session.Stdin, session.Stdout, session.Stderr = stdin, &stdout, &stderr
	if err := session.Run("set -e -o pipefail\n" + script); err != nil {
		return stdout.String(), fmt.Errorf("%s$ %s\n%s%s%w", m.name, script, &stdout, &stderr, err)
	}
	return stdout.String(), nil
}

// output is for a script that must succeed.
func (m *machine) output(t *testing.T, script string) string {
	t.Helper()
	out, err := m.exec(m.alive, script, nil)
	Check(t, err)
	return out
}

// try runs a command as if it were typed, and logs and returns all that the user would see.
func (m *machine) try(t *testing.T, command string) (string, error) {
	t.Helper()
	start := time.Now()
	out, err := m.exec(m.alive, "exec 2>&1; "+command, nil)
	t.Logf("%s$ %s  # %.0f s\n%s", m.name, command, time.Since(start).Seconds(), out)
	return out, err
}

// run is try for a command that must succeed.
func (m *machine) run(t *testing.T, command string) string {
	t.Helper()
	out, err := m.try(t, command)
	if err != nil {
		t.Fatalf("%s: %s: %v", m.name, command, errors.Unwrap(err))
	}
	return out
}

// refuses is try for a command that must fail, and say these things.
func (m *machine) refuses(t *testing.T, command string, texts ...string) string {
	t.Helper()
	out, err := m.try(t, command)
	if err == nil {
		t.Errorf("%s: %s did not fail", m.name, command)
	}
	for _, text := range texts {
		if !strings.Contains(out, text) {
			t.Errorf("%s: %s did not say %q", m.name, command, text)
		}
	}
	return out
}

// gives expects a script to print these lines.
func (m *machine) gives(t *testing.T, script string, lines ...string) {
	t.Helper()
	got, want := strings.TrimSpace(m.output(t, script)), strings.Join(lines, "\n")
	if got != want {
		t.Errorf("%s$ %s\ngot:\n%s\nwant:\n%s", m.name, script, got, want)
	}
}

// write makes a file in the user's home directory.
func (m *machine) write(t *testing.T, name string, content []byte) {
	t.Helper()
	Check(t, Second(m.exec(m.alive, "cat >'"+name+"'", bytes.NewReader(content))))
}

// receive copies files into the user's home directory.
func (m *machine) receive(t *testing.T, paths []string) {
	t.Helper()
	for _, path := range paths {
		m.write(t, filepath.Base(path), Must(os.ReadFile(path)))
	}
}
