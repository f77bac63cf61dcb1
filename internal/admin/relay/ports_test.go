package relay

import (
	"slices"
	"strings"
	"testing"

	. "github.com/xensock/xensock/internal/testkit"
)

func TestPortsAsPeopleTypeThem(t *testing.T) {
	for _, text := range []string{
		"80,5000-5003", "5003,5002,5001,5000,80", "80, 5000-5003,", "80 5000 - 5003\r", "080,5000–5003", "80-80,5000-5002,5001-5003",
	} {
		if got, err := ParsePorts(text); err != nil || !slices.Equal(got, Ports{80, 5000, 5001, 5002, 5003}) {
			t.Errorf("%q gave %v, %v", text, got, err)
		}
	}
	for text, cause := range map[string]string{
		"5003-5000": "backwards", "5000-3": "backwards", "5000-": `"5000-"`, "80,-90": `"-90"`, "1-2-3": "5000-5003",
		"5000:5003": "5000-5003", "80/tcp": "5000-5003", "80;443": "5000-5003", "65000-65536": "to 65535",
	} {
		if got, err := ParsePorts(text); err == nil || !strings.Contains(err.Error(), cause) {
			t.Errorf("%q gave %v, %v", text, got, err)
		}
	}
}

func TestARangeHasBothEndsAndNoMore(t *testing.T) {
	ports := Must(ParsePorts("22,8000-65535"))
	for port, want := range map[uint16]bool{0: false, 22: true, 23: false, 7999: false, 8000: true, 65535: true} {
		if ports.Has(port) != want {
			t.Errorf("Has(%d) is not %v", port, want)
		}
	}
	if got := ports.String(); got != "[22 8000-65535]" {
		t.Error(got)
	}
}
