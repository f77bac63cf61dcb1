package sever

import "golang.org/x/sys/unix"

// RankCuts returns the ways to cut a connection between ranks at any moment. A socket that has
// sent nothing gets no FIN, since its owner may still be in Go's Dial. That waits for ever for
// a socket that both ends have closed without an error, which no network can bring about.
func (s Socket) RankCuts() []func() error {
	info, err := unix.GetsockoptTCPInfo(int(s), unix.IPPROTO_TCP, unix.TCP_INFO)
	if err != nil || info.Data_segs_out == 0 {
		return []func() error{s.Reset}
	}
	return []func() error{s.Reset, s.FIN}
}
