package machine

import (
	"strings"
	"testing"

	"github.com/xensock/xensock/internal/testkit/fuzzkit"
)

func FuzzParseUUID(f *testing.F) {
	bare := strings.NewReplacer("-", "").Replace
	fuzzkit.Fuzz(f, func(t *testing.T, text string) {
		id, err := ParseUUID(text)
		if err == nil && !strings.EqualFold(bare(FormatUUID(id)), bare(text)) || err != nil && !strings.Contains(err.Error(), "is not a UUID") {
			t.Errorf("%x, %v", id, err)
		}
	}, "6f1c0a52-93be-4d07-8a41-2c5e7b90d3f8", "6F1C0A5293BE4D078A412C5E7B90D3F8")
}
