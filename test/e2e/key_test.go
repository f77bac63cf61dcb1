//go:build mpi

package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	. "github.com/xensock/xensock/internal/testkit"
)

// wellBeforeTimeout is far less than the default peer_timeout.
const wellBeforeTimeout = time.Minute

// goRanks starts a rank for each shell command, in which $app is testdata/messages.
func (m openMPI) goRanks(t *testing.T, options string, commands ...string) *job {
	app := goProgram(t, "messages", "test/e2e/testdata/messages", "build")
	script := "app=" + app + "\ncase $OMPI_COMM_WORLD_RANK in\n"
	for rank, command := range commands {
		script += fmt.Sprintf("%d) %s ;;\n", rank, command)
	}
	path := filepath.Join(t.TempDir(), "ranks")
	Check(t, os.WriteFile(path, []byte(script+"esac\n"), 0o644))
	return launcher(m.isolated).start(t, fmt.Sprint("-n ", len(commands)), options, "sh", path)
}

// inNewHome is a command that runs a rank with an empty home directory.
func inNewHome(t *testing.T) string { return "HOME=" + t.TempDir() + " $app" }

func TestKeysOfGoRanks(t *testing.T) {
	const homeless = "HOME= $app"
	four, five := openMPI4, openMPI5
	for name, test := range map[string]func(t *testing.T){
		"4.1 needs no home": func(t *testing.T) {
			four.goRanks(t, four.twoHosts(), homeless, homeless).ranksPass(2)
		},
		"4.1 keeps out a process that lacks its key": func(t *testing.T) {
			home := inNewHome(t)
			four.goRanks(t, "", home, "OMPI_MCA_orte_precondition_transports= "+home+"; "+home).ranksPass(2).prints("different keys")
		},
		"5 with a shared home": func(t *testing.T) {
			home := inNewHome(t)
			five.goRanks(t, five.twoHosts(), home, home).ranksPass(2)
		},
		"5 keeps out a process of another home": func(t *testing.T) {
			home := inNewHome(t)
			five.goRanks(t, "", home, inNewHome(t)+"; "+home).ranksPass(2).prints("different keys")
		},
		"5 with separate homes": func(t *testing.T) {
			five.goRanks(t, five.twoHosts(), inNewHome(t), inNewHome(t)).
				fails(wellBeforeTimeout, "different keys", "/.xensock.key", "do not share a home directory", "scp -p")
		},
		"5 with no home on one host": func(t *testing.T) {
			five.goRanks(t, "", homeless, inNewHome(t)+"; "+homeless).ranksPass(2).prints("different keys")
		},
		// Without the namespace, which names mpirun's host, rank 1 calls only loopback.
		"5 with no home on every interface": func(t *testing.T) {
			const rank = "PMIX_NAMESPACE= " + homeless
			five.goRanks(t, "rendezvous=:7000", rank, rank).fails(wellBeforeTimeout, "only on loopback, and not at 192.0.2.1")
		},
		// Neither rank fails the job, so that mpirun lets both have their say.
		"5 with no home on two hosts": func(t *testing.T) {
			j := five.goRanks(t, five.twoHosts(), "! "+homeless, "! "+homeless)
			j.ends(wellBeforeTimeout)
			j.succeeds(`HOME is ""`, "OMPI_MCA_btl_xensock_key")
			if strings.Count(j.output(), "only on loopback") != 2 {
				j.fatalf("want both ranks to refuse")
			}
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t)
		})
	}
}

func TestAnExportedKeyReachesOtherHosts(t *testing.T) {
	t.Setenv("OMPI_MCA_btl_xensock_key", "the user's own long secret")
	onBothVersions(t, func(t *testing.T, m openMPI) {
		// Like ssh, this agent does not pass the key on by itself.
		agent := filepath.Join(t.TempDir(), "rsh")
		rshHere := Must(filepath.Abs("testdata/rsh-here"))
		Check(t, os.WriteFile(agent, []byte("#!/bin/sh\nunset OMPI_MCA_btl_xensock_key\nexec "+rshHere+` "$@"`), 0o755))
		m.goRanks(t, strings.Replace(m.twoHosts(), rshHere, agent, 1),
			"HOME= OMPI_MCA_orte_precondition_transports=0 $app", "HOME= OMPI_MCA_orte_precondition_transports=1 $app").ranksPass(2)
	})
}
