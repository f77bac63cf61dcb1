package xen

import (
	"errors"
	"os"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/xensock/xensock/internal/sys/kmod"
)

func TestOpenErrorsNameTheCure(t *testing.T) {
	const none = ""
	for _, c := range []struct {
		device     device
		errno      unix.Errno
		registered bool
		cure       string
	}{
		{gntdev, unix.ENOENT, false, "load its module as root: modprobe -a xen-gntalloc xen-gntdev xen-evtchn)"},
		{evtchn, unix.ENODEV, false, "load its module"},
		{gntdev, unix.ENOENT, true, "mount devtmpfs"},
		{xenbus, unix.ENOENT, false, "mount devtmpfs"},
		{xenbus, unix.ENODEV, false, none},
		{gntalloc, unix.EACCES, true, "join the group xensock, and put this in /etc/udev/rules.d/60-xensock.rules: " + udevRule},
		{xenbus, unix.EACCES, true, "join the group xensock"},
		{gntalloc, unix.EPERM, true, "allow this container"},
		{evtchn, unix.EMFILE, false, none},
		{evtchn, unix.ENFILE, true, none},
		{gntdev, unix.ENOMEM, false, none},
	} {
		err := c.device.explain(c.errno, c.registered, kmod.Tree(t.TempDir()))
		cause, cure, _ := strings.Cut(err.Error(), " (")
		if !errors.Is(err, c.errno) || cause != "cannot open "+c.device.path+": "+c.errno.Error() || strings.Contains(cure, "\n") {
			t.Errorf("%q is not one line about %v", err, c.errno)
		}
		if !strings.HasPrefix(cure, c.cure) || c.cure == none && cure != none {
			t.Errorf("got %q, want the cure %q", err, c.cure)
		}
	}
}

func TestAKernelWithoutTheModulesIsNotToldToLoadThem(t *testing.T) {
	dir := t.TempDir()
	for name, text := range map[string]string{"modules.dep": "kernel/drivers/xen/xen-evtchn.ko.xz:\n", "modules.builtin": ""} {
		if err := os.WriteFile(dir+"/"+name, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	said := gntdev.explain(unix.ENOENT, false, kmod.Tree(dir)).Error()
	if !strings.Contains(said, "this kernel lacks xen-gntalloc, xen-gntdev:") || strings.Contains(said, "modprobe") {
		t.Error(said)
	}
}

func TestLimitIsNotGuessedWhenResourcesRunOut(t *testing.T) {
	for _, errno := range []unix.Errno{unix.EMFILE, unix.ENFILE, unix.ENOMEM} {
		if limit, err := parseLimit(nil, errno); !errors.Is(err, errno) {
			t.Errorf("with %v: %d, %v", errno, limit, err)
		}
	}
	if limit, err := parseLimit(nil, unix.ENOENT); limit != 1024 || err != nil {
		t.Errorf("without sysfs: %d, %v", limit, err)
	}
	if limit, err := parseLimit([]byte("4096\n"), nil); limit != 4096 || err != nil {
		t.Errorf("got %d, %v", limit, err)
	}
}

func TestShippedFilesMatchTheCures(t *testing.T) {
	for file, lines := range map[string][]string{
		"60-xensock.rules": {udevRule},
		"xensock.conf":     {gntalloc.module, gntdev.module, evtchn.module},
	} {
		text, err := os.ReadFile("../../../dist/" + file)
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
