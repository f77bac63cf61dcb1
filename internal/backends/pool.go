package backends

import (
	"sync"
	"time"

	"github.com/xensock/xensock/grant"
)

// grace is how long a back end stays open for the next user, and how long a
// failure to open it is believed. Opening one costs more than a connection.
const grace = 2 * time.Second

type key struct {
	kind   grant.Kind
	region string
	share  int64
}

// An entry is the outcome of one OpenKind.
type entry struct {
	opened []grant.Backend
	err    error
	users  int
	expiry *time.Timer
}

var pool = struct {
	sync.Mutex
	entries map[key]*entry
}{entries: map[key]*entry{}}

// Borrow is OpenEach with back ends that the whole process shares. Call giveBack
// once, in place of closing them.
func (o Options) Borrow() (s Set, giveBack func()) {
	pool.Lock()
	defer pool.Unlock()
	var held []*entry
	s = o.OpenEach(func(kind grant.Kind) ([]grant.Backend, error) {
		k := key{kind: kind}
		if kind == grant.Region {
			k.region, k.share = o.Region, o.Share
		}
		e := pool.entries[k]
		if e == nil {
			e = o.newEntry(k)
		}
		if len(e.opened) > 0 {
			e.users++
			held = append(held, e)
		}
		return e.opened, e.err
	})
	return s, func() {
		pool.Lock()
		defer pool.Unlock()
		for _, e := range held {
			if e.users--; e.users == 0 {
				e.expiry.Reset(grace)
			}
		}
	}
}

// newEntry needs the pool's lock.
func (o Options) newEntry(k key) *entry {
	e := new(entry)
	e.opened, e.err = o.OpenKind(k.kind)
	e.expiry = time.AfterFunc(grace, func() {
		pool.Lock()
		defer pool.Unlock()
		if e.users > 0 || pool.entries[k] != e {
			return
		}
		delete(pool.entries, k)
		for _, backend := range e.opened {
			backend.Close()
		}
	})
	pool.entries[k] = e
	return e
}
