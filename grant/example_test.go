package grant_test

import (
	"fmt"
	"log"

	"github.com/xensock/xensock/grant"
)

// Both ends are in one process here. Two processes would send each other their
// Identity, and then the ticket.
func Example() {
	writer, err := grant.OpenLocal()
	if err != nil {
		log.Fatal(err)
	}
	defer writer.Close()
	reader, err := grant.OpenLocal()
	if err != nil {
		log.Fatal(err)
	}
	defer reader.Close()

	offered, ticket, err := writer.Offer(reader.Identity(), grant.PageSize)
	if err != nil {
		log.Fatal(err)
	}
	mapped, err := reader.Map(writer.Identity(), ticket, grant.PageSize)
	if err != nil {
		log.Fatal(err)
	}
	n := copy(offered.Bytes(), "written after the mapping")
	fmt.Printf("%s\n", mapped.Bytes()[:n])

	_, err = reader.Map(writer.Identity(), ticket, grant.PageSize)
	fmt.Println(err)
	// Output:
	// written after the mapping
	// the ticket names no open offer of that size: it was withdrawn, used already, or never made
}
