package shellword

import (
	"os/exec"
	"strings"
	"testing"
)

func TestShellReadsTheWordsBack(t *testing.T) {
	words := []string{"a=b,c/d", "", "two words", "it's", `"$HOME" $(echo x) \`, "*", "~", "a;b", "line\n", "é"}
	out, err := exec.Command("sh", "-c", `printf '%s\0' `+Join(words...)).Output()
	if err != nil || string(out) != strings.Join(words, "\x00")+"\x00" {
		t.Errorf("got %q, %v", out, err)
	}
}
