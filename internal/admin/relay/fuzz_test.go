package relay

import (
	"bytes"
	"encoding/binary"
	"errors"
	"io"
	"net"
	"net/netip"
	"strings"
	"testing"

	. "github.com/xensock/xensock/internal/testkit"
	"github.com/xensock/xensock/internal/testkit/fuzzkit"
)

func FuzzRequestAndReports(f *testing.F) {
	var session bytes.Buffer
	Check(f, send(&session, request{Version: wireVersion, Purpose: forSession}), sendReport(&session, []uint16{80, 443}), sendReport(&session, nil))
	fuzzkit.Fuzz(f, func(t *testing.T, input []byte) {
		var again bytes.Buffer
		r := bytes.NewReader(input)
		q, err := receiveRequest(r)
		if err == nil {
			Check(t, send(&again, q))
		}
		for ports := []uint16(nil); err == nil; {
			if ports, err = receiveReport(r); err == nil {
				Check(t, sendReport(&again, ports))
			}
		}
		if !bytes.HasPrefix(input, again.Bytes()) || !errors.Is(err, io.EOF) && !errors.Is(err, io.ErrUnexpectedEOF) && (again.Len() > 0 || !strings.HasPrefix(err.Error(), "it")) {
			t.Errorf("it came back as %x, and %v", &again, err)
		}
	}, session.Bytes())
}

// The program gets the frames' data, and an orderly end only if there was one.
func FuzzCarrier(f *testing.F) {
	listener := Must(net.Listen("tcp", "127.0.0.1:0"))
	defer listener.Close()
	fuzzkit.Fuzz(f, func(t *testing.T, input []byte) {
		input = input[:min(len(input), 4096)] // what a socket takes unread
		var want []byte
		end := sourceFailed
		for rest := input; len(rest) >= frameHead && end == sourceFailed; {
			n := int(binary.BigEndian.Uint32(rest))
			rest = rest[frameHead:]
			if n > maxFrame {
				break
			} else if n == 0 {
				end = halfClosed
			}
			want, rest = append(want, rest[:min(n, len(rest))]...), rest[min(n, len(rest)):]
		}
		program, local := Must(net.Dial("tcp", listener.Addr().String())).(*net.TCPConn), Must(listener.Accept()).(*net.TCPConn)
		defer local.Close()
		defer program.Close()
		carrier, peer := net.Pipe()
		defer carrier.Close()
		go func() {
			_, _ = peer.Write(input) // the pump may stop before the end
			peer.Close()
		}()
		got := (&pump{local: local, raw: Must(local.SyscallConn()), carrier: carrier}).toLocal()
		Check(t, local.CloseWrite(), program.SetLinger(0))
		if data := Must(io.ReadAll(program)); got != end || !bytes.Equal(data, want) {
			t.Errorf("%q and outcome %d; want %q and %d", data, got, want, end)
		}
	}, []byte("\x00\x00\x00\x05hello\x00\x00\x00\x01!\x00\x00\x00\x00"))
}

// The input is a sender and its datagram. Nothing is sent.
func FuzzBeacon(f *testing.F) {
	networks := []netip.Prefix{netip.MustParsePrefix("192.0.2.1/24"), netip.MustParsePrefix("2001:db8::1/64")}
	valid := []string{"192.0.2.3 " + beaconText, "2001:db8::3 " + beaconText}
	fuzzkit.Fuzz(f, func(t *testing.T, input string) {
		sender, text, _ := strings.Cut(input, " ")
		from, _ := netip.ParseAddr(sender)
		b := from.AsSlice()
		near := bytes.HasPrefix(b, []byte{192, 0, 2}) && len(b) == 4 || bytes.HasPrefix(b, []byte("\x20\x01\x0d\xb8\x00\x00\x00\x00")) && from.Zone() == ""
		if want := near && text == beaconText && from != networks[0].Addr() && from != networks[1].Addr(); isNeighbourBeacon(text, from, networks) != want {
			t.Errorf("want %v", want)
		}
	}, valid...)
}
