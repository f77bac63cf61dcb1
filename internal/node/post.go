package node

import (
	"sync"
	"time"

	"github.com/xensock/xensock/internal/link"
	"github.com/xensock/xensock/internal/link/fastpath"
	"github.com/xensock/xensock/internal/link/frame"
	"github.com/xensock/xensock/internal/link/handshake"
	"github.com/xensock/xensock/internal/link/mailbox"
	"github.com/xensock/xensock/modex"
)

// A postOffice sends and collects a node's letters, which are the first messages of links that
// are still Dormant. With no connection to show a peer's death, it watches each correspondent's
// pulse. Whatever is amiss, it connects the link, which then finds the cause.
type postOffice struct {
	node       *Node
	introducer handshake.Introducer

	// mu comes after the mutex of a link's lifecycle, and before the node's.
	mu  sync.Mutex
	box *mailbox.Box // nil once it has been given up
	// senders has the peer of each slot of box whose introduction has been read.
	senders [mailbox.MaxSlots]*Peer
	// correspondents are the peers whose pulses are watched.
	correspondents map[*Peer]*correspondent
	drainedTicks   int // the ticks since a drain was found, with that one
	beats          uint64
	timer          *time.Timer
}

func newPostOffice(n *Node, box *mailbox.Box) *postOffice {
	return &postOffice{node: n, introducer: handshake.NewIntroducer(n.cfg.Self), box: box, correspondents: map[*Peer]*correspondent{}}
}

// start comes after the node has taken the office, since a tick may make peers that use it.
func (o *postOffice) start() {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.timer = time.AfterFunc(pulseInterval, o.tick)
	go o.showDoorbell()
}

// showDoorbell lets C see new letters. Without the barrier, it gives up the mailbox instead.
func (o *postOffice) showDoorbell() {
	err := fastpath.RegisterBarrier()
	o.mu.Lock()
	var closed, stranded []*Peer
	if o.box != nil && err == nil {
		o.node.Alarm.Signals.Doorbell.Show(o.box.Doorbell())
	} else if o.box != nil {
		closed, stranded = o.sealLocked()
		o.withdrawLocked()
	}
	o.mu.Unlock()
	endOrConnect(closed, stranded)
}

// Collect passes the letters in the node's mailbox to their links. The node must have a mailbox.
func (n *Node) Collect() {
	n.post.mu.Lock()
	defer n.post.mu.Unlock()
	n.post.collectLocked()
}

func (o *postOffice) collectLocked() {
	if o.box != nil {
		o.box.Collect(o.takeLocked)
	}
}

// takeLocked reports false if the letter is not to be had from that slot.
func (o *postOffice) takeLocked(slot int, letter frame.Frame) bool {
	p := o.senders[slot]
	if p == nil {
		return o.introduceLocked(slot, letter.Body())
	}
	if !p.mailFinished {
		p.Deliver(letter.Record())
	}
	return !p.mailFinished
}

// introduceLocked reads the first letter in a slot, which says who its sender is.
func (o *postOffice) introduceLocked(slot int, introduction handshake.Introduction) bool {
	p := o.senderOf(introduction)
	if p == nil || p.mailFinished {
		return false
	}
	o.senders[slot] = p
	o.watchLocked(p, o.box.SenderPulse(slot))
	return true
}

// senderOf returns nil if the introduction is not that of another rank of this job. It never
// replaces addresses that are known. A peer that is calling at this moment has none yet, and needs
// them, because its letters may lead this end to call it.
func (o *postOffice) senderOf(introduction handshake.Introduction) *Peer {
	n := o.node
	self := n.cfg.Self
	rank, hasRank := introduction.Rank()
	if !hasRank || rank == self.Process.Rank {
		return nil
	}
	process := modex.Process{Job: self.Process.Job, Rank: rank}
	n.mu.Lock()
	defer n.mu.Unlock()
	p := n.peers[process]
	if p == nil || len(p.target.Load().Addrs) == 0 {
		record, err := introduction.Record(self.Secret)
		if err != nil || record.Process != process {
			return nil
		}
		p = n.peerLocked(record)
	}
	delete(n.unused, p)
	return p
}

// watchLocked makes a peer a correspondent with that pulse, unless it is one already.
func (o *postOffice) watchLocked(p *Peer, pulse *mailbox.Pulse) *correspondent {
	c := o.correspondents[p]
	if c == nil {
		c = &correspondent{pulse: pulse}
		o.correspondents[p] = c
		o.node.announce(p)
	}
	return c
}

// slotLocked returns this node's slot in a peer's mailbox, or nil if it can have none.
func (o *postOffice) slotLocked(p *Peer) *mailbox.Slot {
	if o.box == nil || o.drainedTicks > 0 {
		return nil
	}
	c := o.correspondents[p]
	if c != nil && c.slot != nil {
		return c.slot
	}
	self, peer := &o.node.cfg.Self, p.target.Load()
	// Another job may come and go, and only a link can be forgotten.
	if peer.Process.Job != self.Process.Job {
		return nil
	}
	slot := o.box.Claim(peer.Mailbox, self.Process.Rank)
	if slot == nil {
		return nil
	}
	introduced := slot.Post(0, o.introducer.To(peer.Secret), nil)
	if !introduced {
		slot.Close()
		return nil
	}
	o.watchLocked(p, slot.OwnerPulse()).slot = slot
	return slot
}

// sealLocked collects the last letters, and returns the correspondents. Those that have closed
// come apart from the rest, since a call would take them for dead.
func (o *postOffice) sealLocked() (closed, stranded []*Peer) {
	isLost := o.isLostLocked()
	if !isLost {
		o.box.Seal()
		o.collectLocked()
	}
	for p, c := range o.correspondents {
		if !isLost && c.pulse.Read() == mailbox.Farewell {
			closed = append(closed, p)
		} else {
			stranded = append(stranded, p)
		}
	}
	return closed, stranded
}

// withdrawLocked gives up the sealed mailbox and all slots.
func (o *postOffice) withdrawLocked() {
	o.timer.Stop()
	o.node.Alarm.Signals.Doorbell.Hide()
	for p := range o.correspondents {
		o.dropLocked(p)
	}
	o.box.Close()
	o.box = nil
}

func (o *postOffice) dropLocked(p *Peer) {
	c := o.correspondents[p]
	if c != nil && c.slot != nil {
		c.slot.Close()
	}
	delete(o.correspondents, p)
}

// close tells the correspondents that this process leaves in good order.
func (o *postOffice) close() {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.box == nil {
		return
	}
	if !o.isLostLocked() {
		o.beatLocked(mailbox.Farewell)
	}
	o.sealLocked()
	o.withdrawLocked()
}

// endOrConnect ends the links to the peers that have closed, and connects those to the others.
func endOrConnect(closed, others []*Peer) {
	for _, p := range closed {
		p.GiveUp(link.ErrClosed)
	}
	for _, p := range others {
		p.Connect()
	}
}

// mail is the link.Mail of one peer.
type mail struct {
	office *postOffice
	peer   *Peer
}

func (m mail) Post(message link.Outgoing) bool {
	if message.Len() > mailbox.MaxLetter {
		return false
	}
	m.office.mu.Lock()
	defer m.office.mu.Unlock()
	slot := m.office.slotLocked(m.peer)
	return slot != nil && slot.Post(message.Tag, message.Head, message.Body)
}

func (m mail) Finish() {
	m.office.mu.Lock()
	defer m.office.mu.Unlock()
	if !m.peer.mailFinished {
		m.office.collectLocked()
		m.office.dropLocked(m.peer)
		m.peer.mailFinished = true
	}
}

func (m mail) Drained() bool {
	m.office.mu.Lock()
	defer m.office.mu.Unlock()
	return m.office.drainedTicks > 0 || m.office.box != nil && m.office.box.Health() != nil
}
