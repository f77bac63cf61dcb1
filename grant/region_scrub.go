package grant

import "errors"

// ScrubRegion clears the free pages of the region at path, which is as for
// [OpenRegion], and returns the size of those that held data. Earlier releases freed
// pages without clearing them, and still do so in a region that they share with this one.
//
// It is safe while the region is in use. It leaves alone every page that a process
// holds, unless this kernel can prove that process dead. While the caller's guest is
// drained, the error wraps [ErrDrained].
func ScrubRegion(path string) (cleared int64, err error) {
	g, err := thisGuest()
	if err != nil {
		return 0, err
	}
	f, _, err := g.findRegion(path, true)
	if err != nil {
		return 0, err
	}
	err = f.guard(func() (err error) {
		cleared, err = g.scrub(f)
		return err
	})
	return cleared, errors.Join(err, f.close())
}

func (g *guest) scrub(f *regionFile) (cleared int64, err error) {
	t, err := f.existing()
	if t == nil || err != nil {
		return 0, err
	}
	if err := t.checkMarks(g, t.marks()); err != nil {
		return 0, err
	}
	if err := t.sweep(g, 0, true); err != nil {
		return 0, err
	}
	err = t.withCleaner(g, func(c *cleaner) error {
		for page := range t.pages {
			// A drain that begins meanwhile must not have to wait for the end.
			if page%blockPages == 0 {
				if err := t.checkMarks(g, t.marks()); err != nil {
					return err
				}
			}
			scrubbed, err := c.scrubPage(page)
			if err != nil {
				return err
			}
			if scrubbed {
				cleared += PageSize
			}
		}
		return nil
	})
	return cleared, err
}

// scrubPage reports whether the page was free and held data. One that somebody claims
// meanwhile is cleared by that claim.
func (c *cleaner) scrubPage(page int) (bool, error) {
	t := c.tables
	w, err := t.page(page)
	if err != nil {
		return false, err
	}
	if !w.free() {
		return false, c.sweepPage(page)
	}
	if dirty, err := t.hasData(page, &c.buf); !dirty {
		return false, err
	}
	return c.clean(page, w)
}
