// Package bytesize reads and prints sizes in bytes. Every suffix is a power of
// 1024, as it is in Open MPI and QEMU.
package bytesize

import (
	"fmt"
	"math"
	"strconv"
	"strings"
)

var shifts = map[string]uint{
	"": 0, "b": 0,
	"k": 10, "kb": 10, "ki": 10, "kib": 10,
	"m": 20, "mb": 20, "mi": 20, "mib": 20,
	"g": 30, "gb": 30, "gi": 30, "gib": 30,
}

// Parse reads a whole number with an optional suffix: 65536, 64k, 64K, 64KiB.
func Parse(s string) (int64, error) {
	s = strings.TrimSpace(s)
	suffix := strings.TrimLeft(s, "0123456789")
	n, err := strconv.ParseInt(s[:len(s)-len(suffix)], 10, 64)
	shift, known := shifts[strings.ToLower(strings.TrimSpace(suffix))]
	if err != nil || !known || n > math.MaxInt64>>shift {
		return 0, fmt.Errorf("%q is not a size: write a whole number of bytes, or one with k, M or G, as in 65536, 64k, 64K or 64KiB", s)
	}
	return n << shift, nil
}

// Format prints n in the largest unit that divides it. Parse reads the result.
func Format(n int64) string {
	for _, unit := range []string{"GiB", "MiB", "KiB"} {
		if shift := shifts[strings.ToLower(unit)]; n != 0 && n%(1<<shift) == 0 {
			return fmt.Sprintf("%d %s", n>>shift, unit)
		}
	}
	return fmt.Sprintf("%d B", n)
}
