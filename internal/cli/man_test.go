package cli

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/spf13/cobra"

	. "github.com/xensock/xensock/internal/testkit"
)

func TestManPages(t *testing.T) {
	run := func(*cobra.Command, []string) {}
	leaf := &cobra.Command{Use: "leaf NAME", Short: "Do it", Run: run, Long: ".so file\n'a\\b' in 5 µs\n\n  a   table"}
	leaf.Flags().StringP("size", "s", "4M", "the `SIZE` of it")
	leaf.Flags().Bool("secret", false, "")
	group := &cobra.Command{Use: "group", Short: "Hold others"}
	group.AddCommand(leaf, &cobra.Command{Use: "hidden", Hidden: true, Run: run})
	root := &cobra.Command{Use: "tool"}
	root.PersistentFlags().Bool("dry-run", false, "change nothing")
	root.AddCommand(group)
	addCommon(root)
	dir := filepath.Join(t.TempDir(), "man1")
	root.SetArgs([]string{"man", dir})
	Check(t, leaf.Flags().MarkHidden("secret"), root.Execute())

	var names []string
	for _, file := range Must(os.ReadDir(dir)) {
		names = append(names, file.Name())
	}
	if want := []string{"tool-group-leaf.1", "tool-group.1", "tool.1"}; !slices.Equal(names, want) {
		t.Fatalf("got pages %v, want %v", names, want)
	}
	for name, parts := range map[string][]string{
		"tool.1": {`\fB\-v, \-\-version\fR`, ".BR tool\\-group (1)\n\\&Hold others\n"},
		"tool-group-leaf.1": {
			"\ntool\\-group\\-leaf \\- Do it\n", "tool group leaf NAME",
			"\n\\&.so file\n", `\(aqa\eb\(aq in 5 \[u00B5]s`, ".nf\n\\&  a   table\n.fi\n",
			"\\fB\\-s, \\-\\-size\\fR \\fISIZE\\fR\n\\&the SIZE of it (default 4M)\n", "\\&change nothing\n",
		},
	} {
		text := string(Must(os.ReadFile(filepath.Join(dir, name))))
		for _, part := range parts {
			if !strings.Contains(text, part) || strings.Contains(text, "secret") {
				t.Errorf("%s lacks %q, or shows a hidden flag:\n%s", name, part, text)
			}
		}
	}
}
