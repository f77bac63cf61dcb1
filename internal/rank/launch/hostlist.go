package launch

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"
)

// maxHosts is how much of a list is read. Launchers put rank 0 at its start.
const maxHosts = 8

var (
	listEntry = regexp.MustCompile(`(?:[^,\[]|\[[^\]]*\])+`)
	brackets  = regexp.MustCompile(`^(.*?)\[(?:(\d):)?([^\]]*)\](.*)$`)
)

// expand returns the first hosts of a list in Slurm's form, "a,n[01-03,7]", or
// in Open MPI's, where the width comes first: "a,n[2:1-3,7]".
func expand(list string) (hosts []string) {
	for _, entry := range listEntry.FindAllString(list, maxHosts) {
		hosts = appendHosts(hosts, entry)
	}
	return hosts
}

func appendHosts(hosts []string, entry string) []string {
	m := brackets.FindStringSubmatch(entry)
	if len(hosts) == maxHosts {
		return hosts
	} else if m == nil {
		return append(hosts, entry)
	}
	for span := range strings.SplitSeq(m[3], ",") {
		from, to, isRange := strings.Cut(span, "-")
		if !isRange {
			to = from
		}
		width, err := strconv.Atoi(m[2])
		if err != nil {
			width = len(from)
		}
		first, firstErr := strconv.ParseUint(from, 10, 63)
		last, lastErr := strconv.ParseUint(to, 10, 63)
		for n := first; firstErr == nil && lastErr == nil && n <= min(last, first+maxHosts); n++ {
			before := len(hosts)
			hosts = appendHosts(hosts, fmt.Sprintf("%s%0*d%s", m[1], width, n, m[4]))
			if len(hosts) == before {
				return hosts // they are enough, or the rest of the entry names none
			}
		}
	}
	return hosts
}
