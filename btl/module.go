package btl

// A Module is one way in which xensock bids for a peer. Open MPI gives each
// peer, for good, to the bidder with the highest exclusivity. Both modules use
// the same links, which take shared memory wherever they can.
type Module uint8

const (
	// SharedMemory bids high, for peers whose records promise shared memory.
	SharedMemory Module = iota
	// Anywhere bids below Open MPI's tcp, for all others.
	Anywhere
)

// anywhereExclusivity is below the 100 of tcp, the lowest of Open MPI's own.
const anywhereExclusivity = 50

// Exclusivity is the module's bid.
func (s Settings) Exclusivity(m Module) uint32 {
	// With require_shm, leaving a peer to another BTL would be a fallback too.
	if m == Anywhere && !s.requireShm {
		return min(anywhereExclusivity, s.exclusivity)
	}
	return s.exclusivity
}
