//go:build !amd64

package bulk

const canBypass = false

func bypass(to, from []byte) { copy(to, from) }
