package bytesize

import (
	"math/big"
	"regexp"
	"strings"
	"testing"

	"github.com/xensock/xensock/internal/testkit/fuzzkit"
)

func FuzzParse(f *testing.F) {
	number := regexp.MustCompile(`\d+`)
	fuzzkit.Fuzz(f, func(t *testing.T, text string) {
		n, err := Parse(text)
		if err != nil {
			if !strings.Contains(err.Error(), "is not a size") {
				t.Error(err)
			}
			return
		}
		want, _ := new(big.Int).SetString(number.FindString(text), 10)
		for i, unit := range []string{"k", "m", "g"} {
			if strings.Contains(strings.ToLower(text), unit) {
				want.Lsh(want, 10*uint(i+1))
			}
		}
		if again, err := Parse(Format(n)); want.Cmp(big.NewInt(n)) != 0 || again != n || err != nil {
			t.Errorf("%d, and through Format %d, %v; want %v", n, again, err, want)
		}
	}, "65536", "64k", " 3 MiB", "8589934591G")
}
