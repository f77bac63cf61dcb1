package link

// A Keeper, embedded under a private name, lets a public type have a node that
// this module's other packages can reach, and that is no part of its API.
type Keeper struct{ node *Node }

// Keep returns a Keeper of n.
func Keep(n *Node) Keeper { return Keeper{n} }

func (k Keeper) kept() *Node { return k.node }

// NodeOf returns the node of something that embeds a Keeper.
func NodeOf(owner interface{ kept() *Node }) *Node { return owner.kept() }
