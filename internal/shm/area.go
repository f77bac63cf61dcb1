package shm

// An AreaSharer is a Driver that has areas, which are runs of pages with many holders. The process
// that offers an area is its owner. Others can map the area for as long as the owner holds it, and
// its pages are cleared and freed when the last holder has let go or has died.
type AreaSharer interface {
	// OfferArea returns an area of zeros, and a ticket of at most MaxAreaTicket bytes. A back end
	// that can share a page with only one guest shares the area with reader.
	OfferArea(reader DomainID, size int) (Area, Ticket, error)
	// MapArea needs nothing of the owner's process.
	MapArea(ticket Ticket, size int) (Area, error)
}

// An AreaHolder is an AreaSharer that has all of its areas mapped already.
type AreaHolder interface {
	AreaSharer
	// HoldArea is MapArea without a mapping of its own, and so without a system call.
	HoldArea(ticket Ticket, size int) (Pages, error)
}

// MaxAreaTicket is the most bytes that a back end's ticket for an area has.
const MaxAreaTicket = 40

// An Area is one hold on an area, with a mapping of its own. It is not safe for concurrent use.
// Closing its back end closes it too, unless it has been released.
type Area interface {
	Bytes() []byte
	// Mapping contains Bytes, and is longer where a device can only be mapped in larger blocks.
	Mapping() []byte
	// Release gives up the pages, and leaves the addresses alone. The caller has put other memory there.
	Release() error
	// Close unmaps whatever is at the addresses, and gives up the pages unless Release has.
	Close() error
}
