//go:build mpi && guests && long

package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/digitalocean/go-libvirt"

	"github.com/xensock/xensock/grant"
	"github.com/xensock/xensock/internal/shm/procstatus"
	. "github.com/xensock/xensock/internal/testkit"
	"github.com/xensock/xensock/internal/testkit/virttest"
	"github.com/xensock/xensock/vmtest"
)

// A libvirtHost is a daemon with a /dev/shm of its own, and the region there.
type libvirtHost struct {
	*virttest.Daemon
	virttest.Xsctl
	region string
}

func (h libvirtHost) status() grant.RegionStatus { return Must(grant.ObserveRegion(h.region)) }

func (h libvirtHost) knows(d libvirt.Domain) bool {
	s := h.status()
	return s.Drains(d.UUID) || slices.ContainsFunc(s.Guests, func(g grant.GuestStatus) bool { return g.UUID == d.UUID })
}

// jobUses waits until rank 0 of the host's job has sent and received another MiB
// on one path, and meanwhile nothing on the other.
func (h libvirtHost) jobUses(j *job, path string) {
	j.t.Helper()
	var first, now procstatus.Row
	for start := time.Now(); time.Since(start) < 3*time.Minute; {
		select {
		case <-j.done:
			j.fatalf("the job has ended: %v", j.err)
		case <-time.After(100 * time.Millisecond):
		}
		for _, p := range h.status().Processes {
			if c, err := procstatus.Decode(p.Card); err == nil && strings.HasPrefix(c.Label, "rank 0 ") && len(c.Links) == 1 {
				now = c.Links[0]
			}
		}
		moved := map[string][]uint64{
			viaRegion: {now.SharedSent - first.SharedSent, now.SharedReceived - first.SharedReceived},
			viaTCP:    {now.TCPSent - first.TCPSent, now.TCPReceived - first.TCPReceived},
		}
		if first.Peer == "" || slices.Max(moved[map[string]string{viaRegion: viaTCP, viaTCP: viaRegion}[path]]) > 0 {
			first = now
		} else if slices.Min(moved[path]) > 1<<20 {
			return
		}
	}
	j.fatalf("the job does not use %s alone: %+v", path, now)
}

// A migration has vm1 on one host and vm3 on another, and moves vm2 between them.
type migration struct {
	cluster
	t          *testing.T
	home, away libvirtHost
	vm1, vm2   libvirt.Domain
	bystander  *job // in vm3, on the region of its host
}

const onRegion = "shm region"

func TestLiveMigrationWithIvshmem(t *testing.T) { liveMigration(t, grant.Ivshmem, vmtest.Ivshmem) }

func liveMigration(t *testing.T, device grant.Device, memory vmtest.MemoryDevice) {
	m := bootForMigration(t, device, memory)
	m.bystander = m.startJob(2, "-n 2 --host vm3:2 backends=region", traffic, "bystander-ends")
	m.drained(device)
	if device == grant.Ivshmem {
		m.startsUnplugged()
	}
	m.undrained(device)
	m.away.jobUses(m.bystander, viaRegion)
	shell(t, m.Guests[2], "touch bystander-ends")
	m.bystander.passes().routes(0, viaRegion).routes(1, viaRegion)
}

func bootForMigration(t *testing.T, device grant.Device, memory vmtest.MemoryDevice) *migration {
	cfg := portableConfig(t)
	cfg.MemoryDevice, cfg.Carry = memory, append(cfg.Carry, openMPI4.program("window/data"), strings.TrimPrefix(napping(t), "-x LD_PRELOAD="))
	if device == grant.Ivshmem {
		cfg.Carry = append(cfg.Carry, udevadm(t, cfg.Dir))
	}
	m := &migration{t: t}
	for _, h := range []*libvirtHost{&m.home, &m.away} {
		h.Daemon = virttest.StartHost(t)
		h.Xsctl = h.Daemon.Xsctl(t, filepath.Join(cfg.BinDir, "xsctl"))
	}
	booted, domains := virttest.BootOn(cfg, func() {
		m.home.region = m.home.Path(m.home.Report("attach vm1 vm2 --size 16M --device " + string(device)).Region.Path)
		m.away.region = m.away.Path(m.away.Report("attach vm3 --size 16M --device " + string(device)).Region.Path)
	}, m.home.Daemon, m.home.Daemon, m.away.Daemon)
	m.cluster, m.vm1, m.vm2 = cluster{Cluster: booted, dir: cfg.Dir}, domains[0], domains[1]
	return m
}

// startJob has two ranks check each other's data until a file exists in the guest of mpirun.
func (m *migration) startJob(guest int, options, program, file string) *job {
	from := cluster{Cluster: &vmtest.Cluster{Guests: m.Guests[guest:]}}.with(openMPI4)
	return from.start(m.t, napping(m.t), options, program, "until", file)
}

func (m *migration) drained(device grant.Device) {
	t, home, away := m.t, m.home, m.away
	// This job has messages, a window that uses them, and a window in shared pages.
	j := m.startJob(0, "--host vm1,vm2", openMPI4.program("window/data"), "job-ends")
	toHome, toAway := startStream(t, m.Guests[0], m.Guests[1], 7001), startStream(t, m.Guests[2], m.Guests[1], 7002)
	ranks := j.ready()
	m.bystander.ready()
	homePaths, awayPaths := []string{onRegion}, []string{"tcp"}
	isHome := func() {
		t.Helper()
		toHome.hasTaken(homePaths...)
		toAway.hasTaken(awayPaths...)
		home.jobUses(j, viaRegion)
		if away.knows(m.vm2) || home.status().Drains(m.vm2.UUID) {
			t.Fatalf("vm2 has left traces: %+v, %+v", home.status(), away.status())
		}
	}
	isHome()

	t.Log("away")
	home.Run("migrate vm2"+away.Destination(), 0, "Migrated vm2")
	homePaths, awayPaths = append(homePaths, "tcp"), append(awayPaths, onRegion)
	toHome.hasTaken(homePaths...)
	toAway.hasTaken(awayPaths...)
	home.jobUses(j, viaTCP)
	away.jobUses(m.bystander, viaRegion)
	if home.knows(m.vm2) {
		t.Fatalf("vm2 has left traces: %+v", home.status())
	}

	t.Log("and back")
	if device == grant.Pmem {
		away.Run("migrate vm2"+home.Destination(), 0)
	} else {
		away.Run("drain vm2", 0, "detached")
		Check(t, away.MigrateTo(home.Daemon, m.vm2))
		home.Run("resume vm2", 0, "attached  attached")
		away.Run("resume "+m.Guests[1].UUID, 0)
	}
	homePaths, awayPaths = append(homePaths, onRegion), append(awayPaths, "tcp")
	isHome()

	t.Log("a migration that is slow is interrupted")
	migrating, wait := home.Begin("migrate vm2 --bandwidth 1" + away.Destination())
	Eventually(t, "memory is on its way", func() bool {
		_, stats, _ := home.DomainGetJobStats(m.vm2, 0)
		return slices.ContainsFunc(stats, func(p libvirt.TypedParam) bool {
			return p.Field == libvirt.DomainJobDataProcessed && p.Value.I != uint64(0)
		})
	})
	toHome.hasTaken(append(homePaths, "tcp")...)
	home.Daemon.Xsctl(t, filepath.Join(root, "build", "bin", "xsctl")).Run("resume vm2", 1, "vm2 is being migrated")
	Check(t, migrating.Signal(os.Interrupt))
	wait(1, "cannot migrate vm2: interrupt", "everything was put back")
	homePaths = append(homePaths, "tcp", onRegion)
	isHome()
	toHome.passes()
	toAway.passes()

	t.Log("a process is stopped")
	shell(t, m.Guests[1], fmt.Sprint("kill -STOP ", ranks[1]))
	home.Run("migrate vm2 --timeout 2s"+away.Destination(), 1, fmt.Sprintf(`process %d ("data", "rank 1 on vm2")`, ranks[1]), "everything was put back")
	shell(t, m.Guests[1], fmt.Sprint("kill -CONT ", ranks[1]))
	home.jobUses(j, viaRegion)
	if home.status().Drains(m.vm2.UUID) {
		t.Fatal("vm2 is still drained")
	}

	t.Log("a migration fails")
	home.Run("migrate vm2"+away.Destination()+" --migrateuri unix://"+away.Dir+"/missing/socket", 1, "cannot migrate vm2", "everything was put back")
	home.jobUses(j, viaRegion)
	shell(t, m.Guests[0], "touch job-ends")
	if r := j.passes(madePrivate).reports()[[2]int{1, 0}]; r.path != "shm" || r.shmSent < 1<<20 || r.tcpSent < 1<<20 {
		j.fatalf("the rank that moved reports %+v", r)
	}
}

func (m *migration) undrained(device grant.Device) {
	t := m.t
	s := startStream(t, m.Guests[0], m.Guests[1], 7003)
	s.hasTaken(onRegion)
	err := m.home.MigrateTo(m.away.Daemon, m.vm2)
	if err == nil || !strings.Contains(err.Error(), "shmem") {
		t.Fatalf("libvirt did not refuse the device: %v", err)
	}
	if device == grant.Ivshmem {
		s.passes()
		return
	}
	m.checkInterlock()
	m.home.RemoveInterlocks(m.vm2)
	Check(t, m.home.MigrateTo(m.away.Daemon, m.vm2))
	s.isCutByMove()
	m.undrainedUnderLoad(1)
	if out := shell(t, m.Guests[1], "! xsctl region status 2>&1"); !strings.Contains(out, "migrated without a drain") {
		t.Error(out)
	}
	if m.away.knows(m.vm2) {
		t.Errorf("vm2 is on the other host's region: %+v", m.away.status())
	}

	// It may come back to its pages, but a drained guest has none to come back to.
	await := m.home.Watch("")
	await("kept")
	m.home.Run("drain vm1", 0)
	Check(t, m.home.MigrateTo(m.away.Daemon, m.vm1))
	if e := await("reclaimed"); e.Domain != "vm1" || m.home.knows(m.vm1) || !m.home.knows(m.vm2) {
		t.Errorf("after %+v: %+v", e, m.home.status())
	}
}
