package agentproto

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"io"
	"net"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"testing/iotest"
	"time"

	"github.com/hashicorp/yamux"
)

// connect starts a server whose commands run on this machine.
func connect(t *testing.T) *yamux.Session {
	t.Helper()
	host, guest := net.Pipe()
	go func() {
		if session, err := Accept(guest, func(Setup) error { return nil }); err == nil {
			_ = Serve(session)
		}
	}()
	session, err := Connect(host, Setup{})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { session.Close() })
	return session
}

func runOn(ctx context.Context, s *yamux.Session, req Request, stdio Stdio) (int, error) {
	return Run(ctx, func() (io.ReadWriteCloser, error) { return s.Open() }, req, stdio)
}

func shell(script string) Request { return Request{Args: []string{"sh", "-c", script}} }

type writerFunc func([]byte) (int, error)

func (f writerFunc) Write(p []byte) (int, error) { return f(p) }

func TestStatusAndOutput(t *testing.T) {
	s := connect(t)
	for name, c := range map[string]struct {
		req            Request
		status         int
		stdout, stderr string
	}{
		"failure":           {shell("echo out; echo err >&2; exit 7"), 7, "out\n", "err\n"},
		"signal":            {shell("kill -KILL $$"), 137, "", ""},
		"any bytes":         {Request{Args: []string{"printf", "%s|", "a b", "", "\xff'"}}, 0, "a b||\xff'|", ""},
		"environment":       {Request{Args: []string{"printenv", "X", "PWD"}, Env: []string{"X=1"}, Dir: "/usr"}, 0, "1\n/usr\n", ""},
		"no input":          {Request{Args: []string{"cat"}}, 0, "", ""},
		"missing program":   {Request{Args: []string{"no-such-program"}}, 127, "", "no-such-program"},
		"missing directory": {Request{Args: []string{"true"}, Dir: "/no/such"}, 127, "", "working directory"},
		"not a program":     {Request{Args: []string{"/dev/null"}}, 126, "", "permission denied"},
	} {
		t.Run(name, func(t *testing.T) {
			var stdout, stderr strings.Builder
			status, err := runOn(t.Context(), s, c.req, Stdio{Out: &stdout, Err: &stderr})
			if err != nil || status != c.status || stdout.String() != c.stdout || !strings.Contains(stderr.String(), c.stderr) {
				t.Errorf("got %d, %v, %q, %q; want %d, %q, %q", status, err, &stdout, &stderr, c.status, c.stdout, c.stderr)
			}
		})
	}
}

func TestSlowReaderGetsEverything(t *testing.T) {
	data := make([]byte, 1<<20)
	rand.Read(data)
	var got bytes.Buffer
	slow := writerFunc(func(p []byte) (int, error) {
		time.Sleep(5 * time.Millisecond)
		return got.Write(p)
	})
	_, err := runOn(t.Context(), connect(t), shell("cat"), Stdio{In: bytes.NewReader(data), Out: slow})
	if err != nil || !bytes.Equal(got.Bytes(), data) {
		t.Errorf("got %d of %d bytes back, %v", got.Len(), len(data), err)
	}
}

func TestBackgroundProcessIsNotAwaited(t *testing.T) {
	var out strings.Builder
	if _, err := runOn(t.Context(), connect(t), shell("sleep 60 & echo $!"), Stdio{Out: &out}); err != nil {
		t.Fatal(err)
	}
	pid, err := strconv.Atoi(strings.TrimSpace(out.String()))
	if err != nil {
		t.Fatal(err)
	}
	if err := syscall.Kill(pid, syscall.SIGKILL); err != nil {
		t.Errorf("the background process did not outlive its command: %v", err)
	}
}

func TestCancelKillsCommandThatIgnoresInputAndSIGTERM(t *testing.T) {
	t.Parallel()
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	var pid int
	out := writerFunc(func(p []byte) (n int, err error) {
		time.AfterFunc(100*time.Millisecond, cancel)
		pid, err = strconv.Atoi(strings.TrimSpace(string(p)))
		return len(p), err
	})
	_, err := runOn(ctx, connect(t), shell("trap '' TERM; echo $$; exec sleep 60"), Stdio{In: rand.Reader, Out: out})
	if !errors.Is(err, context.Canceled) {
		t.Errorf("got %v, want context.Canceled", err)
	}
	if err := syscall.Kill(pid, 0); !errors.Is(err, syscall.ESRCH) {
		t.Errorf("process %d is still there: %v", pid, err)
	}
}

func TestStuckWriterHoldsUpNothing(t *testing.T) {
	t.Parallel()
	s := connect(t)
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	stuck := writerFunc(func([]byte) (int, error) {
		if status, err := runOn(t.Context(), s, shell("exit 3"), Stdio{}); status != 3 {
			t.Errorf("a second command gave %d, %v", status, err)
		}
		cancel()
		<-t.Context().Done()
		return 0, io.ErrClosedPipe
	})
	if _, err := runOn(ctx, s, shell("yes"), Stdio{Out: stuck}); !errors.Is(err, context.Canceled) {
		t.Errorf("got %v, want context.Canceled", err)
	}
}

func TestStreamErrorsAreReported(t *testing.T) {
	s := connect(t)
	broken := errors.New("broken")
	if _, err := runOn(t.Context(), s, shell("cat"), Stdio{In: iotest.ErrReader(broken)}); !errors.Is(err, broken) {
		t.Errorf("failed input: got %v", err)
	}
	failing := writerFunc(func([]byte) (int, error) { return 0, broken })
	if _, err := runOn(t.Context(), s, shell("yes"), Stdio{Out: failing}); !errors.Is(err, broken) {
		t.Errorf("failed output: got %v", err)
	}
	hangUp := writerFunc(func(p []byte) (int, error) { return len(p), s.Close() })
	if _, err := runOn(t.Context(), s, shell("yes"), Stdio{Out: hangUp}); !errors.Is(err, ErrLost) {
		t.Errorf("lost session: got %v", err)
	}
}

func TestConnectExplainsFailure(t *testing.T) {
	for want, agent := range map[string]func(net.Conn){
		"another version": func(c net.Conn) { _, _ = io.WriteString(c, "xsvm agent 0\n") },
		"no such mount":   func(c net.Conn) { _, _ = Accept(c, func(Setup) error { return errors.New("no such mount") }) },
	} {
		host, guest := net.Pipe()
		go agent(guest)
		if _, err := Connect(host, Setup{}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
		host.Close()
	}
}
