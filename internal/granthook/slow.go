package granthook

import "sync/atomic"

// Drag, if set, runs inside each timed pass over a region's memory. Tests make a
// mapping slow with it, since neither a file nor an emulated device can be.
var Drag atomic.Pointer[func(path string)]
