package repository

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	. "github.com/xensock/xensock/internal/testkit"
)

var (
	fencedCode   = regexp.MustCompile("(?ms)^```.*?^```")
	markdownLink = regexp.MustCompile(`\]\(([^)\s]+)\)`)
	heading      = regexp.MustCompile(`(?m)^#+ (.*)$`)
	testName     = regexp.MustCompile(`\bTest[A-Z0-9]\w+`)
	notInAnchor  = regexp.MustCompile(`[^\pL\pN _-]`)
	firstCell    = regexp.MustCompile(`(?m)^\| ([^|]*) \|`)
	codeSpan     = regexp.MustCompile("`([^`]+)`")
	// A long string is often written as several literals, in C and in Go.
	literalBreak = regexp.MustCompile(`"\s*\+?\s*"`)
)

func proseOf(page string) string {
	return fencedCode.ReplaceAllString(string(Must(os.ReadFile(page))), "")
}

// anchorsOf names a page's headings as GitHub does.
func anchorsOf(page string) (anchors []string) {
	seen := map[string]int{}
	for _, m := range heading.FindAllStringSubmatch(proseOf(page), -1) {
		anchor := strings.ReplaceAll(notInAnchor.ReplaceAllString(strings.ToLower(m[1]), ""), " ", "-")
		seen[anchor]++
		if seen[anchor] > 1 {
			anchor = fmt.Sprint(anchor, "-", seen[anchor]-1)
		}
		anchors = append(anchors, anchor)
	}
	return anchors
}

// filesBelow lists the files below dir, except those that make has built and those of git.
func filesBelow(t *testing.T, dir string) (files []string) {
	t.Helper()
	Check(t, filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil:
			return err
		case !entry.IsDir():
			files = append(files, path)
		case path == "build" || path == ".git":
			return fs.SkipDir
		}
		return nil
	}))
	return files
}

// manual lists every page, with the README first.
func manual(t *testing.T) []string {
	t.Helper()
	pages := []string{"README.md", "CHANGELOG.md"}
	for _, path := range filesBelow(t, "docs") {
		if filepath.Ext(path) == ".md" {
			pages = append(pages, path)
		}
	}
	return pages
}

// textOf joins the contents of those files in the repository that match.
func textOf(t *testing.T, matches func(path string) bool) string {
	t.Helper()
	var text strings.Builder
	for _, path := range filesBelow(t, ".") {
		if matches(path) {
			text.Write(Must(os.ReadFile(path)))
		}
	}
	return text.String()
}

func isTest(path string) bool { return strings.HasSuffix(path, "_test.go") }

// isProduct reports whether a file can print a message to a user.
func isProduct(path string) bool {
	if isTest(path) || strings.HasPrefix(path, "test/") || strings.Contains(path, "/testdata/") {
		return false
	}
	return strings.HasPrefix(path, "scripts/") || slices.Contains([]string{".go", ".c", ".h"}, filepath.Ext(path))
}

// A link leads from a page to a file of the repository, and perhaps to a heading there.
type link struct{ target, anchor string }

func linksOf(page string) (links []link) {
	for _, m := range markdownLink.FindAllStringSubmatch(proseOf(page), -1) {
		if strings.Contains(m[1], "://") {
			continue
		}
		file, anchor, _ := strings.Cut(m[1], "#")
		target := page
		if file != "" {
			target = filepath.Join(filepath.Dir(page), file)
		}
		links = append(links, link{target, anchor})
	}
	return links
}

func TestLinksInTheDocsResolve(t *testing.T) {
	t.Chdir(root)
	for _, page := range manual(t) {
		for _, l := range linksOf(page) {
			if _, err := os.Stat(l.target); err != nil {
				t.Errorf("%s has a broken link: %v", page, err)
			} else if l.anchor != "" && !slices.Contains(anchorsOf(l.target), l.anchor) {
				t.Errorf("%s links to %s#%s, but that page has only %v", page, l.target, l.anchor, anchorsOf(l.target))
			}
		}
	}
}

func TestTheReadmeLinksToEveryPage(t *testing.T) {
	t.Chdir(root)
	links := linksOf("README.md")
	for _, page := range manual(t)[1:] {
		if !slices.ContainsFunc(links, func(l link) bool { return l.target == page }) {
			t.Errorf("the README does not link to %s", page)
		}
	}
}

// A command whose pattern matches no test would pass without testing anything.
func TestTestsNamedInTheDocsExist(t *testing.T) {
	t.Chdir(root)
	tests := textOf(t, isTest)
	for _, page := range manual(t) {
		for _, name := range testName.FindAllString(proseOf(page), -1) {
			if !strings.Contains(tests, "\nfunc "+name) {
				t.Errorf("%s names %s, but no test's name begins so", page, name)
			}
		}
	}
}

// Users search that page for the words that they see, so a reworded message would be lost.
// The messages are the code spans in the first column, where "…" stands for a part that varies.
func TestMessagesInTroubleshootingOccurInTheSource(t *testing.T) {
	t.Chdir(root)
	const page = "docs/troubleshooting.md"
	source := strings.Split(literalBreak.ReplaceAllString(textOf(t, isProduct), ""), "\n")
	quoted := 0
	for _, cell := range firstCell.FindAllStringSubmatch(proseOf(page), -1) {
		for _, message := range codeSpan.FindAllStringSubmatch(cell[1], -1) {
			quoted++
			if !occursIn(source, message[1]) {
				t.Errorf("%s quotes %q, but the source has no such text", page, message[1])
			}
		}
	}
	if quoted == 0 {
		t.Errorf("%s has no table of messages", page)
	}
}

// occursIn reports whether one line has the fixed parts of a quoted message, in order and after a quotation mark.
func occursIn(lines []string, message string) bool {
	parts := strings.Split(message, "…")
	return slices.ContainsFunc(lines, func(line string) bool {
		_, rest, found := strings.Cut(line, `"`)
		for i := 0; found && i < len(parts); i++ {
			_, rest, found = strings.Cut(rest, strings.TrimSpace(parts[i]))
		}
		return found
	})
}

// Under mpirun, other output can land between the pieces in which fprintf may write a line.
func TestCPrintsEachLineInOneWrite(t *testing.T) {
	t.Chdir(root)
	source := textOf(t, func(path string) bool {
		return isProduct(path) && slices.Contains([]string{".c", ".h"}, filepath.Ext(path))
	})
	if !strings.Contains(source, "xs_print(") || strings.Contains(source, "fprintf(stderr") {
		t.Error("the product's C must print with xs_print, and not with fprintf")
	}
}
