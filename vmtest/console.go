package vmtest

import (
	"strings"
	"sync"
)

// consoleLimit bounds the memory that a guest's chatter can take.
const consoleLimit = 256 << 10

// A console keeps the end of what is written to it.
type console struct {
	mu   sync.Mutex
	text []byte
}

func (c *console) Write(p []byte) (int, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.text = append(c.text, p...)
	c.text = c.text[max(0, len(c.text)-consoleLimit):]
	return len(p), nil
}

func (c *console) replace(text string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.text = []byte(text)
}

func (c *console) String() string {
	c.mu.Lock()
	defer c.mu.Unlock()
	return strings.ReplaceAll(string(c.text), "\r", "")
}
