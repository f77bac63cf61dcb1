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
		if got := byDevice[device.Index]; !slices.Equal(got, want) {
			t.Errorf("%s has %v, want %v", device.Name, got, want)
		}
	}
}
