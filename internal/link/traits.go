package link

import (
	"time"

	"github.com/xensock/xensock/ringbuf"
)

// traits are all in which a rank's link and a Stream's differ. A rank has few
// busy peers, whereas a server may have thousands of connections.
type traits struct {
	// stream is set if the peer may send a frameEnd, and is named by its address.
	stream bool
	// timeoutName is what the user sets to change Config.PeerTimeout.
	timeoutName string
	// maxTick is the longest time between two pings.
	maxTick time.Duration
	// growth is the most that a ring is multiplied by in one round.
	growth int
	// rationed is set if only a few rings may be above ampleRingSize.
	rationed bool
	// lastWords is how long the channel has to bring what a dead peer had sent:
	// its end, or the marker that leads to its last ring.
	lastWords time.Duration
}

var (
	ofRank   = &traits{timeoutName: "peer_timeout", maxTick: 5 * time.Second, growth: ringbuf.MaxSize / MinRingSize, rationed: true}
	ofStream = &traits{stream: true, timeoutName: "PeerTimeout", maxTick: 15 * time.Second, growth: 8, lastWords: time.Second}
)
