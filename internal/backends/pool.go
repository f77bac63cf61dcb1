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
}

// An entry is the outcome of one Open.
type entry struct {
	backend grant.Backend
	err     error
	users   int
	expiry  *time.Timer
}

var pool = struct {
	sync.Mutex
	entries map[key]*entry
}{entries: map[key]*entry{}}

// Borrow is OpenEach with back ends that the whole process shares. Call giveBack
// once, in place of closing them.
func Borrow(kinds []grant.Kind, region string) (s Set, giveBack func()) {
	pool.Lock()
	defer pool.Unlock()
	var held []*entry
	s = OpenEach(kinds, func(kind grant.Kind) (grant.Backend, error) {
		k := key{kind: kind}
		if kind == grant.Region {
			k.region = region
		}
		e := pool.entries[k]
		if e == nil {
			e = newEntry(k)
		}
		if e.err == nil {
			e.users++
			held = append(held, e)
		}
		return e.backend, e.err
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
func newEntry(k key) *entry {
	e := new(entry)
	e.backend, e.err = Open(k.kind, k.region)
	e.expiry = time.AfterFunc(grace, func() {
		pool.Lock()
		defer pool.Unlock()
		if e.users > 0 || pool.entries[k] != e {
			return
		}
		if delete(pool.entries, k); e.err == nil {
			e.backend.Close()
		}
	})
	pool.entries[k] = e
	return e
}
