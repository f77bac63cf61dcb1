package wire

import (
	"fmt"
	"io"
	"net"
	"os"
	"syscall"
)

// Tunnel asks the agent behind conn to join it to a Unix socket or a terminal on
// the agent's side. That is how the host reaches a Xen guest, through dom0.
//
// The socket's end must speak first, because the agent may read ahead while it
// takes the request. If the socket is missing, conn just ends.
func Tunnel(conn io.ReadWriter, socket string) error {
	return newChannel(conn).send(message{Kind: kindTunnel, Socket: socket})
}

func openEnd(path string) (io.ReadWriteCloser, error) {
	if info, err := os.Stat(path); err == nil && info.Mode()&os.ModeCharDevice != 0 {
		return os.OpenFile(path, os.O_RDWR|syscall.O_NOCTTY, 0)
	}
	return net.Dial("unix", path)
}

// serveTunnel returns when the socket's end hangs up, or conn's does.
func serveTunnel(conn io.ReadWriter, path string) {
	socket, err := openEnd(path)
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
