package rendezvous

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/xensock/xensock/internal/rank/launch"
	"github.com/xensock/xensock/internal/rank/listen"
	"github.com/xensock/xensock/internal/rank/params"
	. "github.com/xensock/xensock/internal/testkit"
	"github.com/xensock/xensock/modex"
)

// expect fails unless err is the cause, if one is given, and has all the texts.
func expect(t testing.TB, err, cause error, texts ...string) {
	t.Helper()
	if err == nil || cause != nil && !errors.Is(err, cause) {
		t.Fatalf("got %v, want %v %q", err, cause, texts)
	}
	for _, text := range texts {
		if !strings.Contains(err.Error(), text) {
			t.Fatalf("%q lacks %q", err, text)
		}
	}
}

// bounded turns a hang into a failure.
func bounded(t testing.TB) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), 40*time.Second)
	t.Cleanup(cancel)
	return ctx
}

func onLoopback() Config {
	return Config{Settings: Must(params.Parse(map[string]string{"if_include": "lo"}))}
}

func TestRendezvousObeysTheInterfaces(t *testing.T) {
	// Loopback has only the one address, so this rules all others out.
	o := onLoopback()
	v := Must(o.locate())
	listeners := Must(o.listenAt(v))
	defer listen.CloseAll(listeners)
	for _, l := range listeners {
		if addr := l.Addr().(*net.TCPAddr); !addr.IP.IsLoopback() {
			t.Errorf("listening at %v", addr)
		}
	}
	Check(t, o.mayCall(listeners[0].Addr().String(), v.own))
	expect(t, o.mayCall(listeners[0].Addr().String(), nil), nil, "if_include")
}

func TestJobsThatWantOnePortBothMeet(t *testing.T) {
	free := Must(net.Listen("tcp", "127.0.0.1:0"))
	free.Close()
	var steps []func() error
	for _, name := range []string{"a", "b"} {
		for rank := range 2 {
			steps = append(steps, func() error {
				time.Sleep(time.Duration(rank) * 50 * time.Millisecond)
				c := onLoopback()
				c.PortMin, c.PortRange = uint32(free.Addr().(*net.TCPAddr).Port-7), 8
				c.Job = launch.Job{Name: name, Key: "test", Rank: rank, Size: 2, OneHost: true}
				cards, err := c.Meet(bounded(t), []byte(name))
				if err == nil && string(cards[1-rank]) != name {
					return fmt.Errorf("job %s got %q", name, cards)
				}
				return err
			})
		}
	}
	Check(t, Together(steps...))
}

func TestWhichKeyAJobGets(t *testing.T) {
	home := t.TempDir()
	t.Setenv("HOME", home)
	launched := launch.Job{Key: "mpirun's"}
	if key := Must(Config{Key: "the user's", Job: launched}.jobKey()); key.secret != "the user's" || key.grace != 0 {
		t.Errorf("got %+v", key)
	}
	if key := Must(Config{Job: launched}.jobKey()); key.secret != launched.Key || key.grace != 0 {
		t.Errorf("got %+v", key)
	}
	if files := Must(os.ReadDir(home)); len(files) > 0 {
		t.Errorf("jobs that need no file made %v", files)
	}
	key := Must(Config{Job: launch.Job{OneHost: true}}.jobKey())
	if key.secret+"\n" != string(Must(os.ReadFile(home+"/.xensock.key"))) || key.grace != 0 {
		t.Errorf("got %+v", key)
	}
}

// Nothing ends rank 0 when another rank fails, under srun or with no launcher.
func TestRankZeroSoonLearnsThatHomesDiffer(t *testing.T) {
	listener := Must(net.Listen("tcp", "127.0.0.1:0"))
	zero, one := onLoopback(), onLoopback()
	zero.Job, zero.Listener = launch.Job{Size: 2}, listener
	one.Job, one.Address = launch.Job{Rank: 1, Size: 2}, listener.Addr().String()
	t.Setenv("HOME", t.TempDir())
	key := Must(zero.jobKey())
	key.grace /= 1000

	t.Setenv("HOME", t.TempDir())
	served := make(chan error, 1)
	go func() { served <- Second(zero.meetWith(bounded(t), key, []byte("card"))) }()
	_, err := one.Meet(bounded(t), []byte("card"))
	expect(t, err, modex.ErrKey, os.Getenv("HOME")+"/.xensock.key", "scp -p", "OMPI_MCA_btl_xensock_key")
	expect(t, <-served, modex.ErrKey, "rank 1 is missing")
}
