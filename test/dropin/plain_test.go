package dropin

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/redis/go-redis/v9"
	"golang.org/x/sys/unix"

	"github.com/xensock/xensock"
	. "github.com/xensock/xensock/internal/testkit"
)

// program returns the path of the first of the names that is installed.
func program(t *testing.T, names ...string) string {
	t.Helper()
	for _, name := range names {
		for _, dir := range []string{"", "/usr/sbin", "/sbin"} {
			if path, err := exec.LookPath(filepath.Join(dir, name)); err == nil {
				return path
			}
		}
	}
	t.Fatalf("%s is not installed (run scripts/install-deps)", names[0])
	return ""
}

// startDaemon runs a program until the test ends, and shows its output if that has failed.
func startDaemon(t *testing.T, cmd *exec.Cmd) {
	t.Helper()
	var output bytes.Buffer
	cmd.Stdout, cmd.Stderr = &output, &output
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	Check(t, cmd.Start())
	t.Cleanup(func() {
		_ = cmd.Process.Kill() // it may have ended already
		_ = cmd.Wait()
		if t.Failed() {
			t.Logf("%s has said:\n%s", cmd.Path, &output)
		}
	})
}

// hasTriedToJoin reports whether a dialled connection's first attempt is over.
func hasTriedToJoin(c net.Conn) bool { return !strings.Contains(status(c).Why, "not been busy") }

// wantOnlyTCP also wants the counts to be those of the program's own bytes.
func wantOnlyTCP(t *testing.T, c net.Conn, want xensock.Traffic) {
	t.Helper()
	if got := status(c); got.Shared || got.SharedBytes != (xensock.Traffic{}) || got.TCPBytes != want {
		t.Errorf("want %+v over TCP alone: %v", want, got)
	}
}

// converse has two ends take turns, beyond the point at which the dialer would join, and then
// end their streams. It returns how many bytes each has sent.
func converse(t *testing.T, first, second conn, dialled net.Conn) xensock.Traffic {
	t.Helper()
	const size, rounds = 300, 100
	offset := 0
	turns := func() bool {
		for range rounds {
			Check(t, sendText(first, offset, size), receiveText(second, offset, size))
			Check(t, sendText(second, offset+1, size), receiveText(first, offset+1, size))
			offset += size
		}
		_, mayJoin := dialled.(*xensock.Conn)
		return !mayJoin || hasTriedToJoin(dialled)
	}
	Eventually(t, "the dialer has tried to join", turns)
	turns()
	Check(t, first.CloseWrite(), wantEOF(second), second.CloseWrite(), wantEOF(first))
	return xensock.Traffic{Sent: uint64(offset), Received: uint64(offset)}
}

// eitherFirst runs a test with each side as the first to speak. order puts that side first.
func eitherFirst(t *testing.T, test func(t *testing.T, order func(dialled, accepted conn) (conn, conn))) {
	for _, first := range sides {
		t.Run(fmt.Sprint(first, " first"), func(t *testing.T) {
			t.Parallel()
			test(t, func(dialled, accepted conn) (conn, conn) {
				ends := [2]conn{dialled, accepted}
				return ends[first], ends[first.other()]
			})
		})
	}
}

func TestPlainDialer(t *testing.T) {
	t.Parallel()
	eitherFirst(t, func(t *testing.T, order func(_, _ conn) (conn, conn)) {
		l := listen(t, xensock.Config{})
		dialled, accepted := dialPlain(t, l.Addr().String()), accept(t, l)
		first, second := order(dialled, accepted)
		wantOnlyTCP(t, accepted, converse(t, first, second, dialled))
	})
}

func TestPlainListener(t *testing.T) {
	t.Parallel()
	eitherFirst(t, func(t *testing.T, order func(_, _ conn) (conn, conn)) {
		l := listenPlain(t)
		dialled, accepted := dial(t, xensock.Config{}, l.Addr().String()), accept(t, l)
		first, second := order(dialled, accepted)
		wantOnlyTCP(t, dialled, converse(t, first, second, dialled))
	})
}

// startHAProxy returns an address, with the same port as the back end's, that leads to it.
func startHAProxy(t *testing.T, backend net.Addr, options string) string {
	front, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 2), Port: portOf(backend)})
	Check(t, err)
	defer front.Close()
	file := Must(front.File())
	defer file.Close()
	config := filepath.Join(t.TempDir(), "haproxy.cfg")
	Check(t, os.WriteFile(config, fmt.Appendf(nil, `
global
	maxconn 20
listen relay
	mode tcp
	timeout connect 1m
	timeout client 1m
	timeout server 1m
	bind fd@3
	server only %v %s
`, backend, options), 0o600))
	cmd := exec.Command(program(t, "haproxy"), "-db", "-f", config)
	cmd.ExtraFiles = []*os.File{file}
	startDaemon(t, cmd)
	return front.Addr().String()
}

func TestEndsBehindHAProxyStayOnTCP(t *testing.T) {
	t.Parallel()
	for name, options := range map[string]string{"bare": "", "PROXY protocol": "send-proxy"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			eitherFirst(t, func(t *testing.T, order func(_, _ conn) (conn, conn)) {
				l := listen(t, xensock.Config{})
				dialled := dial(t, xensock.Config{}, startHAProxy(t, l.Addr(), options))
				accepted := accept(t, l)
				header := ""
				if options != "" {
					header = fmt.Sprintf("PROXY TCP4 127.0.0.1 127.0.0.2 %d %d\r\n", portOf(dialled.LocalAddr()), portOf(l.Addr()))
					got := make([]byte, len(header))
					if _, err := io.ReadFull(accepted, got); err != nil || string(got) != header {
						t.Fatalf("got %q and %v, want %q", got, err, header)
					}
				}
				// The two processes are neighbours, and have a link.
				join(t, dial(t, xensock.Config{}, l.Addr().String()), accept(t, l))

				first, second := order(dialled, accepted)
				traffic := converse(t, first, second, dialled)
				wantOnlyTCP(t, dialled, traffic)
				traffic.Received += uint64(len(header))
				wantOnlyTCP(t, accepted, traffic)
			})
		})
	}
}

func TestCurl(t *testing.T) {
	t.Parallel()
	l := listen(t, xensock.Config{})
	server := http.Server{Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body) // a short one fails the comparison
		_, _ = w.Write(body)
	})}
	go func() { _ = server.Serve(l) }()
	defer server.Close()

	// All the requests take one connection, which the second of each pair of numbers shows.
	const requests = 3
	body := text(0, 700_000)
	args := []string{"-q", "--silent", "--show-error", "--noproxy", "*", "--max-time", "60", "--data-binary", "@-", "--write-out", "%{http_code} %{num_connects}"}
	var want []byte
	for i := range requests {
		args = append(args, "http://"+l.Addr().String())
		want = fmt.Appendf(want, "%s200 %d", body, 1-min(i, 1))
	}
	curl := exec.Command(program(t, "curl"), args...)
	curl.Stdin = bytes.NewReader(body)
	if got, err := curl.CombinedOutput(); err != nil || !bytes.Equal(got, want) {
		t.Errorf("got %v and %d bytes, want %d; they end in %q", err, len(got), len(want), got[max(len(got)-100, 0):])
	}
}

func startRedis(t *testing.T) (address string) {
	// Redis cannot inherit a socket. Nothing else binds this address, so its port stays free.
	const host = "127.0.0.3"
	// A child that another test forks meanwhile would hold the port until its exec.
	syscall.ForkLock.RLock()
	free := Must(net.Listen("tcp", host+":0"))
	closeErr := free.Close()
	syscall.ForkLock.RUnlock()
	Check(t, closeErr)
	// Debian's redis-tools has the server under another name, and it acts by the name that it is called.
	cmd := exec.Command(program(t, "redis-server", "redis-check-rdb"),
		"--bind", host, "--port", strconv.Itoa(portOf(free.Addr())), "--save", "", "--dir", t.TempDir())
	cmd.Args[0] = "redis-server"
	startDaemon(t, cmd)
	Eventually(t, "Redis listens", func() bool {
		c, err := net.Dial("tcp", free.Addr().String())
		return err == nil && c.Close() == nil
	})
	return free.Addr().String()
}

func TestRedisServer(t *testing.T) {
	t.Parallel()
	address := startRedis(t)
	ctx := t.Context()
	dialled := make(chan net.Conn, 10)
	client := redis.NewClient(&redis.Options{
		Addr: address, PoolSize: 1, MaxRetries: -1, ReadTimeout: patience, WriteTimeout: patience,
		Dialer: func(ctx context.Context, network, address string) (net.Conn, error) {
			c, err := new(xensock.Dialer).DialContext(ctx, network, address)
			if err == nil {
				dialled <- c
			}
			return c, err
		},
	})
	defer client.Close()
	Check(t, client.Ping(ctx).Err())
	c := <-dialled
	round := 0
	Eventually(t, "the dialer has tried to join", func() bool {
		round++
		value := text(round, round*997%100_000)
		Check(t, client.Set(ctx, "key", value, 0).Err())
		if got, err := client.Get(ctx, "key").Bytes(); err != nil || !bytes.Equal(got, value) {
			t.Fatalf("got %v and %d bytes, which are not the %d that were set", err, len(got), len(value))
		}
		return round > 100 && hasTriedToJoin(c)
	})

	// The server's own count shows that it has had no byte but the client's.
	other := dialPlain(t, address)
	const commands = "CLIENT KILL TYPE normal\r\nINFO stats\r\nQUIT\r\n"
	fd := descriptorOf(t, c.(conn))
	Check(t, Second(io.WriteString(other, commands)))
	want := fmt.Sprint("total_net_input_bytes:", status(c).TCPBytes.Sent+uint64(len(commands)), "\r\n")
	if got, err := io.ReadAll(other); err != nil || !strings.Contains(string(got), want) {
		t.Errorf("got %v, and no %q in:\n%s", err, want, got)
	}

	// With no retries, this fails unless the pool notices that its connection was closed.
	awaitFIN(t, fd)
	Check(t, client.Ping(ctx).Err())
	if len(dialled) != 1 {
		t.Errorf("the client has dialled %d more times, want 1", len(dialled))
	}
}

func TestRedisClient(t *testing.T) {
	t.Parallel()
	l := listen(t, xensock.Config{})
	cli := exec.Command(program(t, "redis-cli"), "-h", "127.0.0.1", "-p", strconv.Itoa(portOf(l.Addr())), "-r", "100", "PING")
	startDaemon(t, cli)
	c := accept(t, l)
	in := bufio.NewReader(c)
	for range 100 {
		const ping = "*1\r\n$4\r\nPING\r\n"
		if got, err := in.Peek(len(ping)); err != nil || string(got) != ping {
			t.Fatalf("got %q and %v", got, err)
		}
		Check(t, Second(in.Discard(len(ping))), Second(io.WriteString(c, "+PONG\r\n")))
	}
	Check(t, wantEOF(in))
}

func TestWrappedListenerReachesSharedMemory(t *testing.T) {
	t.Parallel()
	onEachBackend(t, func(t *testing.T, cfg xensock.Config) {
		_, address := startServer(t, cfg.Region, "wrap", anyPort, "A")
		c := dial(t, cfg, address)
		Check(t, untilShared(c, asker(c, "xensock", "A")), asker(dialPlain(t, address), "plain", "A")())
	})
}

// As with systemd's socket activation, the first caller comes before the server has started.
func TestInheritedListenerReachesSharedMemory(t *testing.T) {
	t.Parallel()
	onEachBackend(t, func(t *testing.T, cfg xensock.Config) {
		l := listenPlain(t)
		early := dial(t, cfg, l.Addr().String())
		var inherited int
		var dupErr error
		Check(t, Must(l.(syscall.Conn).SyscallConn()).Control(func(fd uintptr) { inherited, dupErr = unix.Dup(int(fd)) }), dupErr)
		_, address := startServer(t, cfg.Region, "inherit", strconv.Itoa(inherited), "A")
		Check(t, errors.Join(unix.Close(inherited), l.Close()))
		late := dial(t, cfg, address)
		Check(t, untilShared(early, asker(early, "early", "A")), untilShared(late, asker(late, "late", "A")))
	})
}
