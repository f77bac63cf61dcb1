package main

import (
	"strings"
	"syscall"
	"testing"

	"github.com/xensock/xensock/internal/admin/doctor"
)

func TestEachFailureToListenHasItsCure(t *testing.T) {
	for cause, cure := range map[error]string{
		syscall.EADDRINUSE:    "a free port",
		syscall.EADDRNOTAVAIL: "this machine's addresses",
		syscall.EACCES:        "from 1024 up",
		syscall.EMFILE:        "ulimit -n",
	} {
		if err := explainListen(cause); !strings.Contains(err.Error(), cure) {
			t.Errorf("want %q in: %v", cure, err)
		}
	}
}

func TestDoctorTellsAFailingOmpiInfoFromAMissingOne(t *testing.T) {
	t.Chdir(t.TempDir())
	examine(t, "region --ompi-info false").Finds("component", doctor.Broken, "false --version to see why")
	examine(t, "region --ompi-info ./absent").Finds("component", doctor.Broken, "name Open MPI's ompi_info")
}
