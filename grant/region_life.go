package grant

import (
	"runtime"
	"sync/atomic"

	"github.com/xensock/xensock/internal/granthook"
)

var _ granthook.Region = (*region)(nil)

// lifeEnded is FUTEX_OWNER_DIED.
const lifeEnded = 1 << 30

// showLife has the kernel set lifeEnded in word when this process dies, which
// other guests can see although they cannot see its locks. The word is a robust
// futex, held by a thread that does nothing else until end is called.
//
// The caller stores the thread's ID in the word.
func showLife(word *atomic.Uint32) (thread uint32, end func()) {
	holder, stop := make(chan uint32), make(chan struct{})
	go func() {
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		thread, release := holdRobustFutex(word)
		holder <- thread
		<-stop
		release()
		close(holder)
	}()
	return <-holder, func() {
		close(stop)
		<-holder
	}
}

func slotOf(p granthook.Process) processID { return processID(p.Slot & maxProcesses) }

func (p processSlot) hook() granthook.Process {
	return granthook.Process{Slot: uint64(p.id), Word: uint64(p.word)}
}

func (t *tables) signs(id processID) (life, bell *atomic.Uint32) {
	return halvesOf(&t.words[processAt(id)+signsOffset])
}

func (r *region) Enrol() (granthook.Process, error) {
	return r.self.hook(), r.use(func() error {
		if r.endLife == nil {
			life, _ := r.tables.signs(r.self.id)
			thread, end := showLife(life)
			r.endLife = end
			life.Store(thread)
		}
		return nil
	})
}

func (r *region) Alive(p granthook.Process) bool {
	t := r.tables
	life, _ := t.signs(slotOf(p))
	now := t.process(slotOf(p)).word
	return now == processWord(p.Word) && now.state() == slotLive && now.belongsTo(t.guest(now.domain()).word) && life.Load()&lifeEnded == 0
}

func (r *region) DomainOf(p granthook.Process) uint32 { return uint32(processWord(p.Word).domain()) }

func (r *region) Bell(p granthook.Process) *atomic.Uint32 {
	_, bell := r.tables.signs(slotOf(p))
	return bell
}
