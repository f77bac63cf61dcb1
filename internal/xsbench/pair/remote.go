package pair

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/xensock/xensock/btl"
	"github.com/xensock/xensock/internal/base/child"
	"github.com/xensock/xensock/internal/base/shellword"
	"github.com/xensock/xensock/internal/rank/params"
)

// A Host is a remote shell's destination. It is never an option, and has nothing that a shell
// would expand, since ssh puts it into a ProxyCommand as it is.
type Host string

var (
	hostPattern = regexp.MustCompile(`^([\pL\pN_][\pL\pN_.+@-]*@)?[\pL\pN_:][\pL\pN_.:%+/-]*$`)
	// bracketed is an IPv6 address as URLs have it, which ssh does not take.
	bracketed = regexp.MustCompile(`^(.*@)?\[(.*:.*)\]$`)
	withPort  = regexp.MustCompile(`^[^:]*:(\d+)$`)
)

// ParseHost takes a name, an address or one of ssh's aliases, with or without a user.
func ParseHost(text string) (Host, error) {
	host := bracketed.ReplaceAllString(strings.TrimSpace(text), "$1$2")
	if port := withPort.FindStringSubmatch(host); port != nil {
		return "", fmt.Errorf("%q has a port, which is an option of the remote shell, as in ssh -p %s", text, port[1])
	}
	if !hostPattern.MatchString(host) {
		return "", fmt.Errorf("%q is not one host: write a name or an address, such as vm2 or me@vm2", text)
	}
	return Host(host), nil
}

// A Remote is a peer that a remote shell starts on another machine.
type Remote struct {
	// Shell is a program and its first arguments. Like ssh, it takes a host and a command next.
	Shell []string
	Host  Host
	// Command is the program there that calls ServeRemote, and its arguments.
	Command []string
	// MCA is for both ends. It overrides this process's variables, which are for both too.
	MCA btl.MCA
	// Timeout limits the whole run at both ends, with the login.
	Timeout time.Duration
}

var (
	// ErrNoShell means that the remote shell is not a program of this machine.
	ErrNoShell = errors.New("the remote shell cannot be run")
	// ErrNoAnswer means that the time ran out before the peer had started.
	ErrNoAnswer = errors.New("no answer")
	// ErrVersion means that the peer is of another release.
	ErrVersion = errors.New("the two ends are of different releases")
)

// A StartError says that the remote shell has ended before the peer has greeted.
type StartError struct {
	Status int // -1 after a signal
	Stderr string
}

func (e *StartError) Error() string {
	return fmt.Sprintf("it has ended with status %d: %s", e.Status, cmp.Or(e.Stderr, "no message"))
}

// Run starts the peer, does the work, and returns once the remote shell has ended.
func (r Remote) Run(ctx context.Context, work Work) error {
	ctx, cancel := context.WithTimeout(ctx, r.Timeout)
	defer cancel()
	shell, err := r.start()
	if err != nil {
		return err
	}
	var hello greeting
	if err := shell.receive(ctx, &hello); err != nil {
		status, stderr := shell.stop(abortTimeout)
		switch {
		case errors.Is(err, errHungUp) && ctx.Err() == nil:
			return &StartError{status, stderr}
		case errors.Is(err, context.DeadlineExceeded):
			return withStderr(ErrNoAnswer, stderr)
		}
		return err
	}
	err = r.lead(ctx, shell.correspondent, hello, work)
	if err == nil {
		shell.stop(closeTimeout)
		return nil
	}
	_, stderr := shell.stop(remoteAbortTimeout)
	if errors.Is(err, errHungUp) || errors.Is(err, btl.ErrClosed) {
		return withStderr(err, stderr)
	}
	return err
}

// remoteAbortTimeout leaves the peer the time to abort, and to give its pages back.
const remoteAbortTimeout = 4 * abortTimeout

func withStderr(err error, stderr string) error {
	if stderr == "" {
		return err
	}
	return fmt.Errorf("%w; it said: %s", err, stderr)
}

func (r Remote) lead(ctx context.Context, peer *correspondent, hello greeting, work Work) error {
	if hello.Version != notesVersion {
		return fmt.Errorf("%w: it speaks version %d, and this end %d", ErrVersion, hello.Version, notesVersion)
	}
	mca := exportedMCA()
	maps.Copy(mca, r.MCA)
	if err := peer.send(request{mca, r.Timeout}); err != nil {
		return err
	}
	return join(ctx, peer.config(0, mca), work)
}

// exportedMCA returns the parameters in the environment, which mpirun would pass on too.
func exportedMCA() btl.MCA {
	mca := btl.MCA{}
	for _, pair := range os.Environ() {
		variable, value, _ := strings.Cut(pair, "=")
		name, isMCA := strings.CutPrefix(variable, mcaVariable)
		if isMCA && (strings.HasPrefix(name, btl.Prefix) || slices.Contains(params.TCPNames, name)) {
			mca[name] = value
		}
	}
	delete(mca, btl.Prefix+params.Key)
	return mca
}

// A remoteShell is a running ssh, or the like.
type remoteShell struct {
	*correspondent
	cmd    *exec.Cmd
	stdin  io.Closer
	stderr tail
	exited chan struct{}
}

func (r Remote) start() (*remoteShell, error) {
	args := slices.Concat(r.Shell[1:], []string{string(r.Host), shellword.Join(r.Command...)})
	s := &remoteShell{cmd: exec.Command(r.Shell[0], args...), exited: make(chan struct{})}
	stdin, err := s.cmd.StdinPipe()
	if err != nil {
		return nil, err
	}
	fromShell, stdout := io.Pipe()
	s.cmd.Stdout, s.cmd.Stderr = stdout, &s.stderr
	// A shared ssh connection may outlive its command, with the pipes.
	s.cmd.WaitDelay = abortTimeout
	exited, err := child.StartInForeground(s.cmd)
	if errors.Is(err, exec.ErrNotFound) || errors.Is(err, fs.ErrNotExist) || errors.Is(err, fs.ErrPermission) {
		return nil, fmt.Errorf("%w: %w", ErrNoShell, err)
	} else if err != nil {
		return nil, err
	}
	s.stdin = stdin
	s.correspondent = correspond(fromShell, stdin, localMark, remoteMark)
	go func() {
		<-s.ended
		fromShell.Close() // or Wait would wait for a reader
	}()
	go func() {
		<-exited
		stdout.Close()
		close(s.exited)
	}()
	return s, nil
}

// stop tells the peer to end, and kills the shell if that has not ended after the grace. It
// returns the shell's status, and the end of its standard error as one line.
func (s *remoteShell) stop(grace time.Duration) (status int, stderr string) {
	s.stdin.Close()
	// This fails only if the shell has ended.
	killer := time.AfterFunc(grace, func() { _ = s.cmd.Process.Kill() })
	defer killer.Stop()
	<-s.exited
	return s.cmd.ProcessState.ExitCode(), strings.Join(strings.Fields(string(s.stderr)), " ")
}

// A tail keeps the last of what is written to it.
type tail []byte

func (t *tail) Write(p []byte) (int, error) {
	const length = 1000
	*t = append(*t, p...)
	*t = (*t)[max(0, len(*t)-length):]
	return len(p), nil
}

// requestTimeout is how long the remote end waits to be told its real limit.
const requestTimeout = time.Minute

// ServeRemote is the peer of [Remote.Run], on the standard input and output of the remote
// shell. It gives up when the input ends, or else after the run's Timeout.
func ServeRemote(ctx context.Context, stdin io.Reader, stdout io.Writer, work Work) error {
	peer := correspond(stdin, stdout, remoteMark, localMark)
	if err := peer.send(greeting{notesVersion}); err != nil {
		return err
	}
	var req request
	waiting, stopWaiting := context.WithTimeout(ctx, requestTimeout)
	defer stopWaiting()
	if err := peer.receive(waiting, &req); err != nil {
		return fmt.Errorf("no request has come on the standard input: %w", err)
	}
	ctx, cancel := context.WithTimeout(ctx, req.Timeout)
	defer cancel()
	go func() {
		<-peer.ended
		cancel()
	}()
	return join(ctx, peer.config(1, req.MCA), work)
}
