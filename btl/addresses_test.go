package btl

import (
	"net"
	"net/netip"
	"slices"
	"testing"

	. "github.com/xensock/xensock/internal/testkit"
)

func TestAddressesAgreeWithPackageNet(t *testing.T) {
	byDevice := Must(addressesByDevice())
	for _, device := range Must(net.Interfaces()) {
		var want []netip.Addr
		for _, addr := range Must(device.Addrs()) {
			want = append(want, netip.MustParsePrefix(addr.String()).Addr())
		}
		got := byDevice[device.Index]
		if !slices.EqualFunc(got, want, func(a address, ip netip.Addr) bool { return a.ip == ip }) {
			t.Errorf("%s has %v, want %v", device.Name, got, want)
		}
	}
}
