package listen

import (
	"net"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"github.com/xensock/xensock/internal/rank/params"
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

func TestChoiceOfAddresses(t *testing.T) {
	ip := netip.MustParseAddr
	all := []address{{"lo", ip("127.0.0.1"), "lo"}, {"eth0", ip("198.51.100.1"), "eth0"}, {"eth0", ip("2001:db8::1"), ""}, {"docker0", ip("172.17.0.1"), "docker0"}}
	for text, want := range map[string][]int{
		"if_include=":                 {0, 1, 2, 3},
		"if_include=eth0":             {1, 2},
		"if_include=2001:db8::/32,lo": {0, 2},
		"if_include=172.17.0.1":       {3},
		"if_exclude=docker0,ib0":      {0, 1, 2},
		"if_exclude=0.0.0.0/0":        {2},
	} {
		name, value, _ := strings.Cut(text, "=")
		got, err := choose(Must(params.Parse(map[string]string{name: value})), all)
		if err != nil || !slices.EqualFunc(got, want, func(a netip.Addr, i int) bool { return a == all[i].ip }) {
			t.Errorf("%s: got %v, %v", text, got, err)
		}
	}
}
