package node

import (
	"context"
	"errors"
	"sync"

	"github.com/xensock/xensock/internal/link"
)

// Close closes every link as Link.Close does, and then the node.
func (n *Node) Close(ctx context.Context) error {
	// A link that is cut while it closes must still be able to call and be called.
	n.acceptor.refuseNewLinks()
	if n.post != nil {
		n.post.close()
	}
	peers := n.Peers()
	errs := make([]error, len(peers))
	var closing sync.WaitGroup
	for i, p := range peers {
		closing.Go(func() { errs[i] = p.Close(ctx) })
	}
	closing.Wait()
	n.acceptor.close()
	n.Poller.Close()
	n.spare.close()
	n.Alarm.Close()
	return errors.Join(errs...)
}

// WaitReleased follows Close, and waits until no link uses the back ends. It returns at
// once unless the context of Close had ended.
func (n *Node) WaitReleased() {
	for _, p := range n.Peers() {
		<-p.Entered(link.Ended)
	}
}
