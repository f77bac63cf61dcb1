package xen

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"os"
	"strconv"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/xensock/xensock/internal/base/syncx"
)

// A Store is a connection to xenstore. It is safe for concurrent use. A path
// with no leading slash is below this domain's Home. Errors wrap the errno that
// xenstore names.
type Store struct {
	conn    io.ReadWriteCloser
	timeout time.Duration
	ended   chan struct{} // closed once failure is set
	failure error

	calling sync.Mutex // is held from a request until its reply

	mu      sync.Mutex // guards the fields below, and is taken after calling
	lastID  uint32
	request message      // the one that awaits its reply
	reply   chan message // nil once that has come
	watches map[string]chan<- struct{}
}

// OpenStore connects through the xenbus device.
func OpenStore() (*Store, error) {
	fd, err := xenbus.open(unix.O_NONBLOCK)
	if err != nil {
		return nil, err
	}
	return newStore(os.NewFile(uintptr(fd), xenbus.path), 10*time.Second), nil
}

func newStore(conn io.ReadWriteCloser, timeout time.Duration) *Store {
	s := &Store{conn: conn, timeout: timeout, ended: make(chan struct{}), watches: make(map[string]chan<- struct{})}
	go s.receive()
	return s
}

// Close ends all watches and calls.
func (s *Store) Close() error {
	err := s.conn.Close()
	<-s.ended
	return err
}

// Homes is the parent of every domain's directory. Only dom0 may list it.
const Homes = "/local/domain"

// Home returns the directory of a domain, which goes when the domain does.
func Home(d Domain) string { return fmt.Sprintf("%s/%d", Homes, d) }

// Self returns this domain's ID.
func (s *Store) Self() (Domain, error) {
	text, err := s.Read("domid")
	if err != nil {
		return 0, err
	}
	return ParseDomain(text)
}

// ParseDomain reads a domain ID in decimal.
func ParseDomain(text string) (Domain, error) {
	n, err := strconv.ParseUint(text, 10, 16)
	if err != nil || Domain(n) > MaxDomain {
		return 0, fmt.Errorf("%q is not a domain ID", text)
	}
	return Domain(n), nil
}

// Read returns a node's value.
func (s *Store) Read(path string) (string, error) { return s.call("read", opRead, path, "") }

// List returns the names of a node's children.
func (s *Store) List(path string) ([]string, error) {
	payload, err := s.call("list", opDirectory, path, "")
	return fields(payload), err
}

// Write sets a node's value. A new node has its parent's permissions.
func (s *Store) Write(path, value string) error {
	_, err := s.call("write", opWrite, path, value)
	return err
}

// Remove deletes a node and all below it.
func (s *Store) Remove(path string) error {
	_, err := s.call("remove", opRemove, path, "")
	return err
}

// ShareWithAll lets only owner write a node, and every domain read it.
func (s *Store) ShareWithAll(path string, owner Domain) error {
	_, err := s.call("share", opSetPerms, path, terminated(fmt.Sprint("r", owner)))
	return err
}

// ShareWith lets only owner write a node, and only reader read it besides.
func (s *Store) ShareWith(path string, owner, reader Domain) error {
	_, err := s.call("share", opSetPerms, path, terminated(fmt.Sprint("n", owner), fmt.Sprint("r", reader)))
	return err
}

// OpenTo lets peer read and write a node, as well as owner.
func (s *Store) OpenTo(path string, owner, peer Domain) error {
	_, err := s.call("share", opSetPerms, path, terminated(fmt.Sprint("n", owner), fmt.Sprint("b", peer)))
	return err
}

// OpenToAll lets every domain read and write a node, and make children in it. The C
// xenstored counts a child against its maker's quota, but oxenstored against owner's.
func (s *Store) OpenToAll(path string, owner Domain) error {
	_, err := s.call("share", opSetPerms, path, terminated(fmt.Sprint("b", owner)))
	return err
}

// Absent reports whether err means that a node is missing. xenstore tells that from
// a forbidden node only to those who may read its parent.
func Absent(err error) bool {
	return errors.Is(err, os.ErrNotExist) || errors.Is(err, os.ErrPermission)
}

// A Watch says when a node may have changed or gone. Wait for both Changed and Poll.
type Watch struct {
	Changed chan struct{} // gets a notice at first, and then at each change
	Refused error         // why it does not: a guest's quota is about a hundred watches

	store       *Store
	path, token string
}

// Watch starts to watch a node.
func (s *Store) Watch(path string) *Watch {
	s.mu.Lock()
	s.lastID++
	w := &Watch{Changed: make(chan struct{}, 1), store: s, path: path, token: fmt.Sprint(s.lastID)}
	s.watches[w.token] = w.Changed
	s.mu.Unlock()
	_, w.Refused = s.call("watch", opWatch, path, terminated(w.token))
	return w
}

// Poll stands in for a watch that was refused. For any other it never delivers.
func (w *Watch) Poll(after time.Duration) <-chan time.Time {
	if w.Refused == nil {
		return nil
	}
	return time.After(after)
}

// Close fails only if xenstore is out of reach.
func (w *Watch) Close() (err error) {
	w.store.mu.Lock()
	delete(w.store.watches, w.token)
	w.store.mu.Unlock()
	if w.Refused == nil {
		_, err = w.store.call("unwatch", opUnwatch, w.path, terminated(w.token))
	}
	return err
}

func (s *Store) call(verb string, op operation, path, rest string) (payload string, err error) {
	request := message{op: op, payload: terminated(path) + rest}
	switch {
	case strings.ContainsRune(path, 0):
		err = unix.EINVAL
	case headerSize+len(request.payload) > maxPayload: // the device counts the header
		err = unix.E2BIG
	default:
		payload, err = s.exchange(request)
	}
	if err != nil {
		return "", fmt.Errorf("cannot %s %s in xenstore: %w", verb, path, err)
	}
	return payload, nil
}

var errNoAnswer = errors.New("no answer (is xenstored running in dom0?)")

func (s *Store) exchange(request message) (string, error) {
	s.calling.Lock()
	defer s.calling.Unlock()
	replies := make(chan message, 1)
	s.mu.Lock()
	s.lastID++
	request.id = s.lastID
	s.request = request
	s.reply = replies
	s.mu.Unlock()
	if _, err := s.conn.Write(request.encode()); err != nil {
		return "", err
	}
	select {
	case reply := <-replies:
		if reply.op == opError {
			return "", parseError(reply.payload)
		}
		return reply.payload, nil
	case <-s.ended:
		return "", s.failure
	case <-time.After(s.timeout):
		return "", errNoAnswer
	}
}

func (s *Store) receive() {
	defer close(s.ended)
	r := bufio.NewReader(s.conn)
	for {
		var m message
		m, s.failure = readMessage(r)
		if s.failure != nil {
			return
		}
		s.deliver(m)
	}
}

// deliver drops what nobody waits for, such as a reply that came too late.
func (s *Store) deliver(m message) {
	s.mu.Lock()
	defer s.mu.Unlock()
	// The kernel itself answers these two, and older ones leave out the ID.
	anonymous := m.op == s.request.op && (m.op == opWatch || m.op == opUnwatch)
	if m.op == opWatchEvent {
		if event := fields(m.payload); len(event) >= 2 {
			syncx.Notify(s.watches[event[1]])
		}
	} else if s.reply != nil && (m.id == s.request.id || anonymous) {
		s.reply <- m
		s.reply = nil
	}
}
