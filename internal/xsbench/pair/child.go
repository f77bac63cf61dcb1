package pair

import (
	"context"
	"crypto/rand"
	"fmt"
	"maps"
	"net"
	"os"
	"os/exec"
	"runtime"
	"strings"
	"syscall"
	"time"

	"github.com/xensock/xensock/btl"
)

// parentVariable tells a child where its parent listens, their key, and its CPU.
const parentVariable = "XSBENCH_PARENT"

func onLoopback(cfg btl.Config) btl.Config {
	mca := btl.MCA{}
	maps.Copy(mca, cfg.MCA)
	mca[btl.Prefix+"if_include"], mca[btl.Prefix+"if_exclude"] = "127.0.0.1", ""
	cfg.MCA = mca
	return cfg
}

func asChild(ctx context.Context, cfg btl.Config, work Work) error {
	cfg.Rank = 1
	var cpu int
	if _, err := fmt.Sscan(os.Getenv(parentVariable), &cfg.Rendezvous, &cfg.Key, &cpu); err != nil {
		return fmt.Errorf("%s is for xsbench's own use: unset it", parentVariable)
	}
	if err := pin(cpu); err != nil {
		fmt.Fprintf(cfg.Log, "The second process cannot be pinned to a CPU: %v.\n", err)
	}
	return join(ctx, onLoopback(cfg), work)
}

// withChild runs this program once more, as the peer.
func withChild(ctx context.Context, cfg btl.Config, args []string, work Work) error {
	program, err := os.Executable()
	if err != nil {
		return err
	}
	if cfg.Listener, err = net.Listen("tcp", "127.0.0.1:0"); err != nil {
		return fmt.Errorf("%w (bring the loopback interface up)", err)
	}
	defer cfg.Listener.Close()
	cfg.Key = rand.Text()
	own, childs, err := twoCPUs()
	if err == nil {
		err = pin(own)
	}
	if err != nil {
		fmt.Fprintf(cfg.Log, "The two processes cannot be pinned to CPUs, so the figures may be poor: %v.\n", err)
	}

	alive, kill := context.WithCancel(context.Background())
	defer kill()
	var said strings.Builder
	child := exec.CommandContext(alive, program, args...)
	child.Env = append(os.Environ(), fmt.Sprintf("%s=%v %s %d", parentVariable, cfg.Listener.Addr(), cfg.Key, childs))
	child.Stderr = &said
	// In a group of its own, the child does not hear Ctrl-C before its parent does.
	child.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL, Setpgid: true}

	// Once there is a link, that shows the child's death, and more exactly.
	joining, giveUp := context.WithCancelCause(ctx)
	defer giveUp(nil)
	ended := make(chan error, 1)
	go func() {
		// The kernel kills the child when the thread that started it ends.
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		err := child.Run()
		if err != nil {
			err = fmt.Errorf("the second process has failed: %s", strings.TrimSpace(fmt.Sprintln(err)+said.String()))
			time.AfterFunc(leavingTime, func() { giveUp(err) })
		}
		ended <- err
	}()

	if err := join(joining, onLoopback(cfg), work); err != nil {
		// With a moment to close, the child gives its pages back by itself.
		defer time.AfterFunc(leavingTime, kill).Stop()
		<-ended
		return err
	}
	defer time.AfterFunc(partingTime, kill).Stop()
	err = <-ended
	if err == nil {
		fmt.Fprint(cfg.Log, said.String())
	}
	return err
}
