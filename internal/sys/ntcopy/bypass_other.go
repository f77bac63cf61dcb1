//go:build !amd64

package ntcopy

const canBypass = false

func bypass(to, from []byte) { copy(to, from) }
