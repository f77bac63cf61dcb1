package agentproto

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"os"
	"os/exec"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// The statuses that a shell gives to commands that it cannot start.
const (
	statusCannotRun = 126
	statusNotFound  = 127
)

// Serve runs one command or tunnel for each connection, until l fails.
func Serve(l net.Listener) error {
	for {
		conn, err := l.Accept()
		if err != nil {
			return err
		}
		go serve(conn)
	}
}

func serve(conn io.ReadWriteCloser) {
	defer conn.Close()
	ch := newCodec(conn)
	start, err := ch.receive()
	if err == nil && start.Kind == kindTunnel {
		serveTunnel(conn, start.Socket)
		return
	}
	if err != nil || start.Kind != kindStart || len(start.Request.Args) == 0 {
		return
	}

	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	input := make(chan message, 1)
	hungUp := make(chan struct{})
	go func() {
		defer close(hungUp)
		defer close(input)
		defer stop()
		for {
			m, err := ch.receive()
			switch {
			case err != nil:
				return
			case m.Kind == kindStop:
				stop()
			default:
				input <- m
			}
		}
	}()

	status, err := execute(ctx, start.Request, ch, input)
	if errors.Is(err, context.Canceled) {
		status = 128 + int(syscall.SIGTERM) // it was stopped before it could start
	} else if err != nil {
		host, _ := os.Hostname()
		fmt.Fprintf(messageWriter{ch, kindStderr}, "xsvm: %s: %v\n", host, err)
		status = statusCannotRun
		if errors.Is(err, exec.ErrNotFound) || errors.Is(err, fs.ErrNotExist) {
			status = statusNotFound
		}
	}
	if ch.send(message{Kind: kindExit, Status: status}) == nil {
		// Closing a TCP connection with input unread would reset it, and the
		// client could lose the status.
		<-hungUp
	}
}

// execute returns an error only if the command did not start.
func execute(ctx context.Context, req Request, ch *codec, input <-chan message) (int, error) {
	cmd := exec.CommandContext(ctx, req.Args[0], req.Args[1:]...)
	cmd.Dir = req.Dir
	cmd.Env = append(cmd.Environ(), req.Env...)
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true, Credential: req.User}
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGTERM) }
	cmd.WaitDelay = killDelay
	if req.Dir != "" {
		// Start would blame the program for a missing directory.
		if _, err := os.Stat(req.Dir); err != nil {
			return 0, fmt.Errorf("working directory: %w", err)
		}
	}

	stdout, err := newOutput(messageWriter{ch, kindStdout})
	if err != nil {
		return 0, err
	}
	defer stdout.finish()
	stderr, err := newOutput(messageWriter{ch, kindStderr})
	if err != nil {
		return 0, err
	}
	defer stderr.finish()
	cmd.Stdout, cmd.Stderr = stdout.w, stderr.w
	stdin, err := cmd.StdinPipe()
	if err != nil {
		return 0, err
	}
	if err := cmd.Start(); err != nil {
		return 0, err
	}
	go feed(stdin, ch, input)

	_ = cmd.Wait() // ProcessState has the outcome
	if ctx.Err() != nil {
		_ = syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) // for the rest of its process group
	}
	if ws := cmd.ProcessState.Sys().(syscall.WaitStatus); ws.Signaled() {
		return 128 + int(ws.Signal()), nil
	}
	return cmd.ProcessState.ExitCode(), nil
}

// feed writes the client's input to the command. Once the command stops
// reading, no more is asked for.
func feed(stdin io.WriteCloser, ch *codec, input <-chan message) {
	defer stdin.Close()
	for m := range input {
		if m.Kind == kindStdinEnd {
			return
		}
		if _, err := stdin.Write(m.Data); err != nil {
			return
		}
		if ch.send(message{Kind: kindStdinTaken}) != nil {
			return
		}
	}
}

// An output forwards all that a command writes, however slow the client is,
// yet does not wait for background processes that inherit the pipe. os/exec
// offers only one or the other.
type output struct {
	r, w    *os.File
	dst     io.Writer
	stopped chan struct{}
}

func newOutput(dst io.Writer) (*output, error) {
	r, w, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	o := &output{r: r, w: w, dst: dst, stopped: make(chan struct{})}
	go func() {
		defer close(o.stopped)
		_, _ = io.Copy(dst, r) // until finish, or until the client is gone
	}()
	return o, nil
}

// finish forwards what is in the pipe now, and discards whatever comes later.
func (o *output) finish() {
	o.w.Close()
	_ = o.r.SetReadDeadline(time.Now())
	<-o.stopped
	_ = o.r.SetReadDeadline(time.Time{})

	var pending int
	if raw, err := o.r.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) { pending, _ = unix.IoctlGetInt(int(fd), unix.TIOCINQ) })
	}
	_, _ = io.CopyN(o.dst, o.r, int64(pending))
	go func() {
		defer o.r.Close()
		_, _ = io.Copy(io.Discard, o.r)
	}()
}

// Tunnel asks the agent behind conn to join it to a Unix socket or a terminal on
// the agent's side. That is how the host reaches a Xen guest, through dom0.
//
// The socket's end must speak first, because the agent may read ahead while it
// takes the request. If the socket is missing, conn just ends.
func Tunnel(conn io.ReadWriter, socket string) error {
	return newCodec(conn).send(message{Kind: kindTunnel, Socket: socket})
}

func openTunnelEnd(path string) (io.ReadWriteCloser, error) {
	if info, err := os.Stat(path); err == nil && info.Mode()&os.ModeCharDevice != 0 {
		return os.OpenFile(path, os.O_RDWR|syscall.O_NOCTTY, 0)
	}
	return net.Dial("unix", path)
}

// serveTunnel returns when the socket's end hangs up, or conn's does.
func serveTunnel(conn io.ReadWriter, path string) {
	socket, err := openTunnelEnd(path)
	if err != nil {
		fmt.Fprintln(os.Stderr, "xsvm: tunnel:", err)
		return
	}
	defer socket.Close()
	go func() {
		defer socket.Close()
		_, _ = io.Copy(socket, conn)
	}()
	_, _ = io.Copy(conn, socket)
}
