package main

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"strconv"

	"github.com/xensock/xensock"
	"github.com/xensock/xensock/btl"
	"github.com/xensock/xensock/grant"
)

// rankIP is where ranks listen. All else listens at the worker's own address.
const rankIP = "127.0.0.1"

// socketConfig leaves out the local back end, which no drain would take away.
func (w *worker) socketConfig(ringSize int) xensock.Config {
	return xensock.Config{Backends: []grant.Kind{grant.Region}, Region: w.Region, RingSize: ringSize}
}

// listen opens the one listener that serves all the worker's streams.
func (w *worker) listen() (err error) {
	config := xensock.ListenConfig{Config: w.socketConfig(xensock.DefaultRingSize)}
	if w.listener, err = config.Listen(context.Background(), "tcp", w.IP+":0"); err != nil {
		return err
	}
	go func() {
		conn, err := w.listener.Accept()
		for ; err == nil; conn, err = w.listener.Accept() {
			go w.admit(conn.(*xensock.Conn))
		}
		if !errors.Is(err, net.ErrClosed) {
			w.fail(err)
		}
	}()
	return nil
}

// admit hands a connection to the session that it names. If it cannot, the
// caller is dead, or will report an error.
func (w *worker) admit(conn *xensock.Conn) {
	var id sessionID
	err := binary.Read(conn, binary.BigEndian, &id)
	w.mu.Lock()
	e := w.ends[id]
	wanted := err == nil && e != nil
	if wanted {
		e.accepted <- conn
	}
	w.mu.Unlock()
	if !wanted {
		conn.Close()
	}
}

func (w *worker) meet(e *end) (carrier, error) {
	switch {
	case e.Medium == messages:
		return w.join(e)
	case e.Verb == call:
		return w.dial(e)
	}
	w.tell(event{Session: e.Session, Address: w.listener.Addr().String()})
	select {
	case conn := <-e.accepted:
		return stream{conn}, nil
	case <-e.meeting.Done():
		return nil, e.meeting.Err()
	}
}

func (w *worker) dial(e *end) (carrier, error) {
	dialer := xensock.Dialer{Config: w.socketConfig(e.RingSize)}
	conn, err := dialer.DialContext(context.Background(), "tcp", e.Address)
	if err != nil {
		return nil, err
	} else if err := binary.Write(conn, binary.BigEndian, e.Session); err != nil {
		conn.Close()
		return nil, err
	}
	return stream{conn.(*xensock.Conn)}, nil
}

func (w *worker) join(e *end) (_ carrier, err error) {
	config := btl.Config{Rank: 1, Size: 2, Rendezvous: e.Address, Key: fmt.Sprint(w.Region, e.Session), Log: io.Discard, MCA: btl.MCA{
		"btl":                     "xensock,self",
		btl.Prefix + "backends":   "region",
		btl.Prefix + "region":     w.Region,
		btl.Prefix + "if_include": rankIP,
		btl.Prefix + "ring_size":  strconv.Itoa(e.RingSize),
	}}
	if e.Verb == host {
		if config.Listener, err = net.Listen("tcp", w.IP+":0"); err != nil {
			return nil, err
		}
		config.Rank = 0
		w.tell(event{Session: e.Session, Address: config.Listener.Addr().String()})
	}
	r, err := btl.Join(e.meeting, config)
	return rank{r}, err
}
