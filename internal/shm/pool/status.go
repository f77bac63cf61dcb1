package pool

import (
	"bytes"
	"cmp"
	"maps"
	"slices"
	"strings"
	"sync"

	"github.com/xensock/xensock/internal/shm"
	"github.com/xensock/xensock/internal/shm/procstatus"
)

// maxDeparted is how many peers keep a row of their own once their links have closed.
const maxDeparted = 64

const pinnedObstacle = "it has a listener or connection on the vm network, or with Domains, and those need shared memory"

// peerRows sums up links by their peer.
type peerRows map[string]procstatus.Row

func (rows peerRows) add(row procstatus.Row) { rows[row.Peer] = row.Plus(rows[row.Peer]) }

// addClosed keeps only the bytes of a link.
func (rows peerRows) addClosed(last procstatus.Row) {
	if last.Bytes() == 0 {
		return
	}
	row := procstatus.Row{Peer: last.Peer, SharedSent: last.SharedSent, SharedReceived: last.SharedReceived, TCPSent: last.TCPSent, TCPReceived: last.TCPReceived}
	if _, known := rows[row.Peer]; !known && len(rows) >= maxDeparted {
		row.Peer = procstatus.Others
	}
	rows.add(row)
}

// A publisher shows the process's status to its own kernel, and in each region.
type publisher struct {
	label string

	mu        sync.Mutex        // guards the fields below, and is held while they are published
	status    procstatus.Status // with the links and the obstacle of the last check
	file      procstatus.File
	published []byte // what the file has
}

// describe asks the subscribers for their rows of the next status.
func (p *Pool) describe(subscribers []Subscriber) {
	described := make(map[Subscriber]procstatus.Row, len(subscribers))
	var obstacle string
	for _, s := range subscribers {
		row, why := s.Describe()
		described[s] = row
		obstacle = cmp.Or(obstacle, why)
	}
	p.publisher.mu.Lock()
	defer p.publisher.mu.Unlock()
	p.mu.Lock()
	defer p.mu.Unlock()
	rows := maps.Clone(p.departed)
	for s, row := range described {
		// One that has left meanwhile is among the departed.
		if _, still := p.subscribers[s]; still {
			rows.add(row)
		}
	}
	p.publisher.status.Links = slices.Collect(maps.Values(rows))
	p.publisher.status.Obstacle = obstacle
}

// publish puts the status wherever it has changed, or withdraws that of an empty pool.
// A process works without it, so a failure only means another try at the next check.
func (p *Pool) publish() {
	pub := &p.publisher
	pub.mu.Lock()
	defer pub.mu.Unlock()
	status := pub.status
	p.mu.Lock()
	handles := slices.Clone(p.handles)
	empty := p.timer == nil
	for v := range p.views {
		if v.Pinned() {
			status.Obstacle = pinnedObstacle
		}
	}
	p.mu.Unlock()
	if empty {
		pub.file.Close()
		pub.published = nil
		return
	}
	status.Label = pub.label
	status.PID, status.Command = procstatus.Self()
	for _, h := range handles {
		// Local memory moves with the guest.
		if kind := h.Identity().Kind; kind != shm.Local {
			status.Holds = append(status.Holds, strings.TrimSpace(kind.String()+" "+h.Memory().Path))
		}
	}
	slices.Sort(status.Holds)
	status.Holds = slices.Compact(status.Holds)
	encoded := status.Encode()
	update := func(published *[]byte, to shm.Publisher) {
		if bytes.Equal(*published, encoded) {
			return
		}
		if err := to.Publish(encoded); err == nil {
			*published = encoded
		}
	}
	update(&pub.published, &pub.file)
	for _, h := range handles {
		if to, ok := h.Driver.(shm.Publisher); ok {
			update(&h.published, to)
		}
	}
}
