//go:build mpi

package e2e

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	. "github.com/xensock/xensock/internal/testkit"
	"github.com/xensock/xensock/internal/testkit/seed"
)

// A pretendHost runs each rank of a job in what both Open MPI and xensock take for a guest of its own.
type pretendHost struct {
	t      *testing.T
	m      openMPI
	region string
}

func newPretendHost(t *testing.T, m openMPI) pretendHost {
	return pretendHost{t, m, RegionFile(t, 16<<20)}
}

// guestOf is a rank's number for testdata/as-guest, and the last of its address.
func guestOf(rank int) int { return rank + 2 }

func (h pretendHost) start(ranks int, words ...string) *job {
	var hosts []string
	for rank := range ranks {
		hosts = append(hosts, fmt.Sprint("192.0.2.", guestOf(rank)))
	}
	options := []string{h.m.hosts("rsh-guest", strings.Join(hosts, ",")), yield, over(h.region)}
	return launcher(h.m.isolated).start(h.t, append(options, words...)...)
}

func (h pretendHost) startStepped(ranks, size int, options string) *steppedJob {
	h.t.Helper()
	return startStepped(h.t, h.m, h.t.TempDir(), ranks, size, func(program string) *job { return h.start(ranks, options, program) })
}

// far returns a command that runs its arguments without shared memory, if it is the rank given.
func (h pretendHost) far(rank int) string {
	return script(h.t, fmt.Sprintf(`[ "$OMPI_COMM_WORLD_RANK" != %d ] || export OMPI_MCA_btl_xensock_backends=none`, rank))
}

func (h pretendHost) xsctl(verb string) string {
	return fmt.Sprintf("%s %s --region %s", filepath.Join(build, "bin", "xsctl"), verb, h.region)
}

// drainVerb allows for a busy machine.
const drainVerb = "drain --timeout 3m"

func (h pretendHost) inGuestOf(rank int, command string) {
	h.t.Helper()
	command = fmt.Sprint("testdata/as-guest ", guestOf(rank), " ", command)
	if os.Getuid() != 0 {
		command = "unshare --map-current-user --keep-caps " + command
	}
	h.shell(command)
}

func (h pretendHost) drain(ranks ...int) {
	h.t.Helper()
	for _, rank := range ranks {
		h.inGuestOf(rank, h.xsctl(drainVerb))
	}
}

func (h pretendHost) shell(script string) {
	h.t.Helper()
	outputOf(h.t, exec.Command("sh", "-ec", script))
}

func onPretendHosts(t *testing.T, test func(t *testing.T, h pretendHost)) {
	t.Parallel()
	onBothVersions(t, func(t *testing.T, m openMPI) { test(t, newPretendHost(t, m)) })
}

const steppedSize = 1 << 20

// Rank 0 holds the lock through a drain of its own, and rank 2 through that of the owner, whose threads store meanwhile.
func TestSharedWindowThroughDrains(t *testing.T) {
	onPretendHosts(t, func(t *testing.T, h pretendHost) {
		locks := []string{"hold", "share"}
		seed.Random(t).Shuffle(len(locks), func(a, b int) { locks[a], locks[b] = locks[b], locks[a] })
		j := h.startStepped(3, steppedSize, "")
		j.says(owner, inSharedPages)
		j.isDirect(0, h.shell)

		j.do(locks[0], 0)
		h.drain(0)
		j.says(0, leftOwner+"this guest is drained")
		j.do("release", 0)
		j.do("operate", 0)
		j.isDirect(2, h.shell)

		j.do(locks[1], 2)
		j.do("compute", owner)
		h.drain(owner)
		j.says(2, leftOwner+"its guest is drained")
		j.says(owner, madePrivate)
		j.do("rest", owner)
		j.do("release", 2)

		h.drain(2)
		wantNothingLeft(j.job, h.region)
		j.do("operate", 2)
		j.end()
	})
}

// Among four ranks, no collective joins the owner to the rank that is opposite it.
func TestSharedWindowIsDrainedThoughSharedMemoryIsRequired(t *testing.T) {
	t.Parallel()
	const opposite = owner ^ 3
	h := newPretendHost(t, openMPI4)
	j := h.startStepped(4, steppedSize, "require_shm=1")
	j.isDirect(opposite, h.shell)
	h.drain(owner)
	j.says(opposite, leftOwner+"its guest is drained")
	j.do("operate", opposite)
	j.end()
}

// Rank 3 is on another host. The owner stays outside MPI under one version, so that its helper does all the work.
func TestSharedWindowIsDrainedUnderContention(t *testing.T) {
	onPretendHosts(t, func(t *testing.T, h pretendHost) {
		const nobody = -1
		idle := []int{owner, nobody}[(uint64(h.m.major)+seed.Value(t))%2]
		j := h.startStepped(4, steppedSize, h.far(3))
		j.isDirect(2, h.shell)
		j.storm(idle)
		h.drain(0, owner)
		j.says(0, leftOwner+"this guest is drained")
		j.says(2, leftOwner+"its guest is drained")
		j.says(owner, madePrivate)
		j.end()
		if via := j.route(3, owner); via != viaTCP {
			j.fatalf("the far rank has used %s", via)
		}
		wantNothingLeft(j.job, h.region)
	})
}

func TestRankServesOthersWhileItFloodsANeighbour(t *testing.T) {
	t.Parallel()
	const far = 2
	h := newPretendHost(t, openMPI4)
	j := h.startStepped(3, steppedSize, h.far(far))
	j.says(0, inSharedPages)
	j.do("flood", far)
	j.end()
}

// Both ranks take the same steps in their own copies, so each one's ticket fits the other's pages.
func TestWindowIsNotSharedThroughACopiedRegion(t *testing.T) {
	t.Parallel()
	h := newPretendHost(t, openMPI4)
	h.startStepped(2, steppedSize, "").end()
	copied := h.region + "-copy"
	Check(t, os.WriteFile(copied, Must(os.ReadFile(h.region)), 0o600))
	ownerHasCopy := script(t, fmt.Sprintf(`[ "$OMPI_COMM_WORLD_RANK" != %d ] || export OMPI_MCA_btl_xensock_region=%s`, owner, copied))
	j := h.startStepped(2, steppedSize, ownerHasCopy)
	j.says(owner, inSharedPages)
	j.do("operate", 0)
	j.end()
	j.says(0, leftOwner)
}

// Ranks 0 and 1 share a guest. If rank 1 were sending from shared pages during a drain, rank 0 could receive zeros.
func TestWindowStaysPrivateIfAnotherBTLMayReadIt(t *testing.T) {
	onPretendHosts(t, func(t *testing.T, h pretendHost) {
		hosts := h.m.hosts("rsh-guest", "192.0.2.2:2,192.0.2.3")
		btls := "--mca btl xensock,self," + h.m.sharedMemoryBTL
		j := startStepped(t, h.m, t.TempDir(), 3, steppedSize, func(program string) *job {
			return launcher(h.m.isolated).start(t, hosts, yield, over(h.region), btls, program)
		})
		j.do("send", owner)
		j.do("operate", 2)
		j.end()
		j.says(owner, readByOtherBTL)
		j.says(2, inSharedPages)
	})
}

func TestWindowUsesMessagesIfPagesAreShort(t *testing.T) {
	onPretendHosts(t, func(t *testing.T, h pretendHost) {
		j := h.startStepped(2, 17<<20, "")
		j.says(owner, fmt.Sprintf("a window of %d bytes uses messages: ", 17<<20))
		j.do("operate", 0)
		j.end().routes(0, viaRegion).carries(5000, owner).lacks(inSharedPages)
	})
}

func TestSharedWindowLeavesNothing(t *testing.T) {
	onPretendHosts(t, func(t *testing.T, h pretendHost) {
		start := func() *steppedJob {
			j := h.startStepped(2, steppedSize, "--mca odls_base_sigkill_timeout 0")
			j.do("operate", 0)
			if payloadIn(h.region) < steppedSize/len(payloadText) {
				j.fatalf("the windows are not in the region")
			}
			return j
		}
		j := start()
		j.begin("leave", 0) // without MPI_Win_free
		wantNothingLeft(j.passes(), h.region)

		j = start()
		j.do("hold", 0)
		killTogether(t, [2]int(j.pids))
		j.fails(hang)
		for rank := range j.pids {
			h.inGuestOf(rank, filepath.Join(build, "bin", "xsctl")+" region reclaim "+h.region)
		}
		wantNothingLeft(j.job, h.region)
	})
}

// The owner waits for the dead rank's accumulate on behalf of the far rank, and runs no progress meanwhile.
func TestOwnerOutlivesAHolderThatDiesInAnAccumulate(t *testing.T) {
	t.Parallel()
	const holder, far = 0, 2
	h := newPretendHost(t, openMPI4)
	// With recovery on, mpirun leaves the survivors alone.
	j := h.startStepped(3, steppedSize, "--enable-recovery "+h.far(far))
	j.begin("stall", holder)
	j.await("stalled")
	j.begin("add", far)
	j.await("adding")
	time.Sleep(200 * time.Millisecond)
	j.lacks("added")
	Check(t, syscall.Kill(j.pids[holder], syscall.SIGKILL))
	j.says(owner, "link to rank 0 on host2: the peer is gone")
	j.ends(hang)
}

// These programs use every flavour of window. Between guests, the allocated ones lie in shared pages.
func TestSharedWindowsKeepTheRules(t *testing.T) {
	onPretendHosts(t, func(t *testing.T, h pretendHost) {
		h.start(2, h.m.program("window/rules"), "all").passes(inSharedPages)
		h.start(3, h.m.program("window/locks"), "all", t.TempDir()).passes(inSharedPages)
		h.start(3, h.far(2), h.m.program("window/locks"), "all", t.TempDir()).passes(inSharedPages)
	})
}

func TestSharedWindowIsDrainedUnderThreads(t *testing.T) {
	onPretendHosts(t, func(t *testing.T, h pretendHost) {
		h.start(2, h.drainer(1), h.m.program("window/data"), "threads allocated").passes("drainer: 1 drains\n", madePrivate)
	})
}

// drainer returns the options that put testdata/drainer.c into a job's ranks.
func (h pretendHost) drainer(drains int) string {
	library, commands := filepath.Join(h.t.TempDir(), "drainer.so"), filepath.Join(h.t.TempDir(), "drain")
	outputOf(h.t, exec.Command(h.m.Tool("mpicc"), "-shared", "-fPIC", "-o", library, "testdata/drainer.c"))
	Check(h.t, os.WriteFile(commands, []byte(h.xsctl(drainVerb)+" >/dev/null && "+h.xsctl("resume")+" >/dev/null\n"), 0o644))
	const options = "env LD_PRELOAD=%s DRAINER_SCRIPT=%s DRAINER_SEED=%d DRAINER_GAP=30 DRAINER_DRAINS=%d"
	return fmt.Sprintf(options, library, commands, seed.Random(h.t).IntN(1<<30), drains)
}

func TestSharedWindowsFollowTheModel(t *testing.T) { followModelInSharedPages(t, 100, 2) }

// followModelInSharedPages is followModel for allocated windows alone, between guests.
func followModelInSharedPages(t *testing.T, rounds, drains int) {
	onPretendHosts(t, func(t *testing.T, h pretendHost) {
		const allocates = "env MODEL_ALLOCATES=1"
		random := seed.Random(t)
		model := func() string {
			command := fmt.Sprintf("%s %d %d", h.m.program("model"), random.Uint32(), rounds)
			t.Log(command)
			return command
		}
		j := h.start(4, h.far(3), allocates, model()).passes(inSharedPages).routes(0, viaRegion, viaRegion, viaTCP)
		j.lacks("uses messages").lacks("using messages")
		wantNothingLeft(j, h.region)

		j = h.start(3, allocates, h.drainer(drains), model()).passes(fmt.Sprintf("drainer: %d drains\n", drains), madePrivate)
		wantNothingLeft(j, h.region)
	})
}
