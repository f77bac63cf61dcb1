package ntcopy

import "unsafe"

const canBypass = true

//go:noescape
func streamLines(to, from *byte, lines int)

// bypass copies past the caches. The slices are equally long, and hold a whole line.
func bypass(to, from []byte) {
	const line = 64
	head := int(-uintptr(unsafe.Pointer(&to[0])) % line)
	lines := (len(to) - head) / line
	streamLines(&to[head], &from[head], lines)
	copy(to[head+lines*line:], from[head+lines*line:])
	copy(to[:head], from)
}
