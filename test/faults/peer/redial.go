//go:build faults

package main

import (
	"sync"

	"github.com/xensock/xensock/test/faults"
)

// A redial counts the greetings that a rank sends after a cut, on all its connections together.
type redial struct {
	mu       sync.Mutex
	watched  bool // from the first cut
	over     bool // Order.Then has come, or the conversation has ended
	begun    int
	finished int
}

func (p *peer) watchRedial() {
	p.redial.mu.Lock()
	defer p.redial.mu.Unlock()
	p.redial.watched = true
}

// spareRedial returns once Order.Then is over, or will never come.
func (p *peer) spareRedial() {
	if p.Then == "" {
		return
	}
	p.striking.Lock()
	defer p.striking.Unlock()
	p.redial.end()
}

// end reports whether it is the first call.
func (r *redial) end() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	first := !r.over
	r.over = true
	return first
}

// step names the moment before or after a greeting. It returns "" until the first cut.
func (r *redial) step(sent bool) string {
	r.mu.Lock()
	defer r.mu.Unlock()
	if !r.watched {
		return ""
	}
	count := &r.begun
	if sent {
		count = &r.finished
	}
	*count++
	return faults.RedialStep(*count, sent)
}

// observeRank brings the second fault, at a step of the reconnection.
func (p *peer) observeRank(message string, sent bool) {
	due := message == "greeting" && p.Victim && p.Then != "" && p.redial.step(sent) == p.Again
	if due {
		p.striking.Lock()
		if p.redial.end() {
			p.suffer(p.Then)
		}
		p.striking.Unlock()
	}
	p.observe(message, sent)
}
