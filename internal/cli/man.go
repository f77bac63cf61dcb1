package cli

import (
	"bytes"
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"unicode"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

// documented returns the subcommands that get a page. Those of cobra's own
// "completion" are of no use to someone who has the pages installed.
func documented(cmd *cobra.Command) []*cobra.Command {
	return slices.DeleteFunc(slices.Clone(cmd.Commands()), func(c *cobra.Command) bool {
		return !c.IsAvailableCommand() || c.Name() == "completion"
	})
}

func pageName(cmd *cobra.Command) string { return strings.ReplaceAll(cmd.CommandPath(), " ", "-") }

// manPage returns a command's help in roff. Package cobra/doc reads help as
// Markdown, which runs its tables together and drops the names of flags' values.
func manPage(cmd *cobra.Command) []byte {
	cmd.InitDefaultHelpFlag()
	cmd.InitDefaultVersionFlag()
	var p page
	p.macro(`.TH %s 1 "" "xensock %s"`, escape(strings.ToUpper(pageName(cmd))), escape(cmd.Root().Version))
	// A flag or a path must not be hyphenated.
	p.macro(".nh\n.ad l\n.SH NAME")
	p.macro(`%s \- %s`, escape(pageName(cmd)), escape(cmd.Short))

	p.macro(".SH SYNOPSIS")
	children := documented(cmd)
	if len(children) > 0 {
		p.line(cmd.CommandPath() + " COMMAND")
	} else {
		p.line(cmd.UseLine())
	}
	p.macro(".SH DESCRIPTION")
	p.prose(cmp.Or(cmd.Long, cmd.Short+"."))

	if len(children) > 0 {
		p.macro(".SH COMMANDS")
	}
	for _, child := range children {
		p.macro(".TP\n.BR %s (1)", escape(pageName(child)))
		p.line(child.Short)
	}
	p.macro(".SH OPTIONS")
	cmd.LocalFlags().VisitAll(p.flag)
	cmd.InheritedFlags().VisitAll(p.flag)
	if cmd.Example != "" {
		p.macro(".SH EXAMPLES")
		p.prose(cmd.Example)
	}
	if cmd.HasParent() {
		p.macro(".SH SEE ALSO\n.BR %s (1)", escape(pageName(cmd.Parent())))
	}
	return p.Bytes()
}

type page struct{ bytes.Buffer }

func (p *page) macro(format string, args ...any) { fmt.Fprintf(p, format+"\n", args...) }

// line writes text, which begins with an empty glyph in case a dot comes next.
func (p *page) line(text string) { p.macro(`\&%s`, escape(text)) }

// prose fills paragraphs, but keeps indented lines as they are.
func (p *page) prose(text string) {
	for line := range strings.SplitSeq(strings.TrimRight(text, "\n"), "\n") {
		switch {
		case line == "":
			p.macro(".PP")
		case line[0] == ' ' || line[0] == '\t':
			p.macro(".nf")
			p.line(line)
			p.macro(".fi")
		default:
			p.line(line)
		}
	}
}

func (p *page) flag(f *pflag.Flag) {
	if f.Hidden {
		return
	}
	names := "--" + f.Name
	if f.Shorthand != "" {
		names = "-" + f.Shorthand + ", " + names
	}
	value, usage := pflag.UnquoteUsage(f)
	if !slices.Contains([]string{"", "false", "0", "0s", "[]"}, f.DefValue) {
		usage += " (default " + f.DefValue + ")"
	}
	p.macro(".TP")
	p.macro(`\fB%s\fR \fI%s\fR`, escape(names), escape(value))
	p.line(usage)
}

// escape keeps roff from reading, or prettifying, what a user may want to paste.
func escape(text string) string {
	var b strings.Builder
	for _, r := range text {
		if glyph, ok := glyphs[r]; ok {
			b.WriteString(glyph)
		} else if r > unicode.MaxASCII {
			fmt.Fprintf(&b, `\[u%04X]`, r)
		} else {
			b.WriteRune(r)
		}
	}
	return b.String()
}

var glyphs = map[rune]string{'-': `\-`, '\\': `\e`, '\'': `\(aq`, '"': `\(dq`, '`': `\(ga`, '^': `\(ha`, '~': `\(ti`}

func writePages(cmd *cobra.Command, dir string) error {
	for _, child := range documented(cmd) {
		if err := writePages(child, dir); err != nil {
			return err
		}
	}
	return os.WriteFile(filepath.Join(dir, pageName(cmd)+".1"), manPage(cmd), 0o644)
}
