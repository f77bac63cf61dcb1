package params

import (
	"fmt"
	"net/netip"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/xensock/xensock/grant"
	"github.com/xensock/xensock/internal/base/bytesize"
	"github.com/xensock/xensock/internal/base/typed"
	"github.com/xensock/xensock/internal/shm/pool"
)

// Open MPI's numbers for a BTL's operations.
const (
	flagSend = 1 << iota
	flagPut
	flagGet
)

func parseSize(size *int, text string, least, most int64) error {
	n, err := bytesize.Parse(text)
	if err != nil {
		return err
	}
	if n < least || n > most {
		return fmt.Errorf("%s is out of range: use a size from %s to %s", text, bytesize.Format(least), bytesize.Format(most))
	}
	*size = int(n)
	return nil
}

func parseNumber(number *uint32, text string, most uint64) error {
	n, err := strconv.ParseUint(text, 10, 32)
	if err != nil || n > most {
		return fmt.Errorf("%q is not a whole number from 0 to %d", text, most)
	}
	*number = uint32(n)
	return nil
}

func parseName(name *string, text string) error {
	if len(text) > 255 {
		return fmt.Errorf("a name of %d bytes is too long: use at most 255", len(text))
	}
	*name = text
	return nil
}

func parsePath(path *string, text string) (err error) {
	*path, err = typed.Path(text)
	return err
}

func parseBool(b *bool, text string) (err error) {
	*b, err = typed.Bool(text)
	return err
}

func parseTimeout(timeout *time.Duration, text string) error {
	d, err := typed.Duration(text)
	if err != nil || d != 0 && d < time.Second {
		return fmt.Errorf("%q is not a time of a second or more: use seconds (120), a time with a unit (90s, 5m), or 0 for no limit", text)
	}
	*timeout = d
	return nil
}

func parseFlags(put, get *bool, text string) error {
	names := map[string]uint64{"send": flagSend, "put": flagPut, "get": flagGet}
	var sum uint64
	for _, word := range typed.List(strings.ToLower(text)) {
		n, err := strconv.ParseUint(word, 0, 32)
		if err != nil {
			n = names[word]
		}
		if n == 0 || n > flagSend|flagPut|flagGet {
			sum = 0
			break
		}
		sum |= n
	}
	if sum&flagSend == 0 {
		return fmt.Errorf("%q is not valid: use send (1), alone or with put (2) and get (4), by name with commas or as a sum: 1, 3, 5 or 7", text)
	}
	*put, *get = sum&flagPut != 0, sum&flagGet != 0
	return nil
}

func parseBackends(kinds *[]grant.Kind, text string) error {
	words := typed.List(strings.ToLower(text))
	if slices.Equal(words, []string{"none"}) {
		return nil
	}
	for _, kind := range pool.All {
		if slices.Contains(words, kind.String()) {
			*kinds = append(*kinds, kind)
			words = slices.DeleteFunc(words, func(word string) bool { return word == kind.String() })
		}
	}
	if len(words) > 0 || len(*kinds) == 0 {
		return fmt.Errorf("%q is not valid: use local, region, xen, several with commas, or none", text)
	}
	return nil
}

// A Selector is an entry of if_include or if_exclude. Network is valid unless it names an interface.
type Selector struct {
	Name    string
	Network netip.Prefix
}

// notAName matches what would otherwise pass for an interface that this machine lacks: a
// mistyped address, a pattern, a comment, or a list with other separators.
var notAName = regexp.MustCompile(`^[0-9.]+$|[/*#;"']`)

func parseSelectors(list *[]Selector, text string) error {
	for _, word := range typed.List(text) {
		network, _ := netip.ParsePrefix(word)
		if addr, err := netip.ParseAddr(word); err == nil {
			network = netip.PrefixFrom(addr, addr.BitLen())
		}
		if !network.IsValid() && notAName.MatchString(word) {
			return fmt.Errorf("%q is not a network, an address or a name: use only those, with commas, as in eth0,192.168.0.0/16", word)
		}
		*list = append(*list, Selector{word, network})
	}
	return nil
}
