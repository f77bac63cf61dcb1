package xen

import (
	"errors"
	"os"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
)

func TestOpenErrorsNameTheCure(t *testing.T) {
	for _, c := range []struct {
		device device
		errno  unix.Errno
		want   string
	}{
		{gntdev, unix.ENOENT, "cannot open /dev/xen/gntdev: no such file or directory (load its module as root: modprobe -a xen-gntalloc xen-gntdev xen-evtchn)"},
		{evtchn, unix.ENODEV, "modprobe -a"},
		{xenbus, unix.ENOENT, "mount devtmpfs"},
		{gntalloc, unix.EACCES, udevRule},
		{xenbus, unix.EACCES, "join the group xensock"},
		{evtchn, unix.EMFILE, "cannot open /dev/xen/evtchn: too many open files"},
	} {
		if err := c.device.explain(c.errno); !errors.Is(err, c.errno) || !strings.Contains(err.Error(), c.want) || strings.Contains(err.Error(), "\n") {
			t.Errorf("got %q, want one line with %q", err, c.want)
		}
	}
}

func TestShippedFilesMatchTheCures(t *testing.T) {
	for file, lines := range map[string][]string{
		"60-xensock.rules": {udevRule},
		"xensock.conf":     {gntalloc.module, gntdev.module, evtchn.module},
	} {
		text, err := os.ReadFile("../../dist/" + file)
		if err != nil {
			t.Fatal(err)
		}
		for _, line := range lines {
			if !strings.Contains(string(text), "\n"+line+"\n") {
				t.Errorf("%s lacks the line %s", file, line)
			}
		}
	}
}
