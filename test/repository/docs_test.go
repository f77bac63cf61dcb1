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

func TestLinksInTheDocsResolve(t *testing.T) {
	t.Chdir(root)
	pages, inReadme := Must(filepath.Glob("docs/*.md")), map[string]bool{}
	for _, page := range append(pages, "README.md") {
		for _, m := range markdownLink.FindAllStringSubmatch(proseOf(page), -1) {
			if strings.Contains(m[1], "://") {
				continue
			}
			file, anchor, _ := strings.Cut(m[1], "#")
			target := page
			if file != "" {
				target = filepath.Join(filepath.Dir(page), file)
			}
			if _, err := os.Stat(target); err != nil {
				t.Errorf("%s links to %s: %v", page, m[1], err)
			} else if anchor != "" && !slices.Contains(anchorsOf(target), anchor) {
				t.Errorf("%s links to %s, but that page has only %v", page, m[1], anchorsOf(target))
			}
			inReadme[target] = inReadme[target] || page == "README.md"
		}
	}
	for _, page := range pages {
		if !inReadme[page] {
			t.Errorf("the README does not link to %s", page)
		}
	}
}

// A command whose pattern matches no test would pass without testing anything.
func TestTestsNamedInTheDocsExist(t *testing.T) {
	t.Chdir(root)
	var source strings.Builder
	Check(t, filepath.WalkDir(".", func(path string, _ fs.DirEntry, err error) error {
		if path == "build" {
			return fs.SkipDir
		} else if strings.HasSuffix(path, "_test.go") {
			source.Write(Must(os.ReadFile(path)))
		}
		return err
	}))
	for _, page := range Must(filepath.Glob("docs/*.md")) {
		for _, name := range testName.FindAllString(proseOf(page), -1) {
			if !strings.Contains(source.String(), "\nfunc "+name) {
				t.Errorf("%s names %s, but no test's name begins so", page, name)
			}
		}
	}
}
