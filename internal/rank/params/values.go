package params

import (
	"fmt"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/xensock/xensock/grant"
	"github.com/xensock/xensock/internal/base/bytesize"
	"github.com/xensock/xensock/internal/shm/pool"
)

// Open MPI's numbers for a BTL's operations.
const (
	flagSend = 1 << iota
	flagPut
	flagGet
)

// SplitList splits a value at commas and spaces.
func SplitList(text string) []string {
	return strings.FieldsFunc(text, func(r rune) bool { return r == ',' || r == ' ' })
}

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

// The words that Open MPI's own parameters take.
var (
	trueWords  = []string{"1", "t", "true", "y", "yes", "enabled"}
	falseWords = []string{"0", "f", "false", "n", "no", "disabled"}
)

func parseBool(b *bool, text string) error {
	word := strings.ToLower(text)
	*b = slices.Contains(trueWords, word)
	if !*b && !slices.Contains(falseWords, word) {
		return fmt.Errorf("%q is neither true nor false: use 1, true or yes, or 0, false or no", text)
	}
	return nil
}

func parseTimeout(timeout *time.Duration, text string) error {
	d, err := time.ParseDuration(text)
	if strings.Trim(text, "0123456789.") == "" {
		d, err = time.ParseDuration(text + "s")
	}
	if err != nil || d != 0 && d < time.Second {
		return fmt.Errorf("%q is not a time of a second or more: use seconds (120), a time with a unit (90s, 5m), or 0 for no limit", text)
	}
	*timeout = d
	return nil
}

func parseFlags(put, get *bool, text string) error {
	names := map[string]uint64{"send": flagSend, "put": flagPut, "get": flagGet}
	var sum uint64
	for _, word := range SplitList(strings.ToLower(text)) {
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
	words := SplitList(strings.ToLower(text))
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

func parseSelectors(list *[]Selector, text string) error {
	for _, word := range SplitList(text) {
		network, err := netip.ParsePrefix(word)
		if err != nil && strings.Contains(word, "/") {
			return fmt.Errorf("%q is not a network: use names and networks with commas, as in eth0,192.168.0.0/16", word)
		}
		if addr, err := netip.ParseAddr(word); err == nil {
			network = netip.PrefixFrom(addr, addr.BitLen())
		}
		*list = append(*list, Selector{word, network})
	}
	return nil
}
