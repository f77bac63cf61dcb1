//go:build !amd64

package tsc

// counter stands still, since guests run only on an x86-64 host.
func counter() uint64 { return 0 }
