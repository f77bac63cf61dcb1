package virt

import (
	"context"
	"io"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/digitalocean/go-libvirt"

	. "github.com/xensock/xensock/internal/testkit"
)

func TestCuresFitTheirCauses(t *testing.T) {
	dir := t.TempDir()
	stale := filepath.Join(dir, "stale")
	Check(t, os.WriteFile(stale, nil, 0o600))
	address := Address{libvirt.QEMUSession, []string{stale, filepath.Join(dir, "absent")}}

	interrupted, cancel := context.WithCancel(t.Context())
	cancel()
	destination := Destination{xsctl: []string{"true"}}

	for _, c := range []struct {
		err       error
		want, not string
	}{
		{Second(address.dial()), "stale: connect: connection refused (start libvirtd", "absent"},
		{address.explainDial(syscall.EACCES), "sudo", "start libvirtd"},
		{address.explainDial(syscall.EMFILE), "ulimit -n", "start libvirtd"},
		{explainLock(Store(dir), syscall.ENOLCK), "local file system", "another xsctl"},
		{explainJobQuery("vm1", libvirt.Error{Code: uint32(libvirt.ErrOperationUnsupported)}), "once it has arrived", "EOF"},
		{explainJobQuery("vm1", io.EOF), "EOF", "arrived"},
		{Second(Region{Path: filepath.Join(dir, "absent/region")}.create()), "no such file", "delete it"},
		{Second(destination.call(interrupted, Request{Needs: []Need{{}}}, actionPrepare)), "canceled", "--remote-xsctl"},
	} {
		if c.err == nil || !strings.Contains(c.err.Error(), c.want) || strings.Contains(c.err.Error(), c.not) {
			t.Errorf("want %q and not %q in: %v", c.want, c.not, c.err)
		}
	}
}
