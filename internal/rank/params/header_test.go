package params

import (
	"fmt"
	"strconv"
	"testing"

	"github.com/xensock/xensock/internal/base/typed"
	"github.com/xensock/xensock/internal/testkit/cheader"
)

// libxensock must know the parameters without starting Go.
func TestGeneratedHeader(t *testing.T) {
	var entries []string
	for _, p := range Table {
		entries = append(entries, fmt.Sprintf("{%q, %q, %q}", p.Name, p.Default, p.Help))
	}
	for _, name := range FormerNames() {
		entries = append(entries, fmt.Sprintf(`{%q, "", NULL}`, name))
	}
	quoted := func(words ...string) (list []string) {
		for _, word := range words {
			list = append(list, strconv.Quote(word))
		}
		return list
	}
	var h cheader.Header
	h.List("PARAMETERS", entries)
	h.List("GO_ONLY_PARAMETERS", quoted(Rendezvous, Key))
	h.List("FALSE_WORDS", quoted(typed.FalseWords...))
	h.Check(t, "../../../xensock/parameters.h")
}
