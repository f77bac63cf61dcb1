package rendezvous

import (
	"errors"
	"fmt"
	"net/netip"
	"os"
	"time"

	"github.com/xensock/xensock/internal/rank/keyfile"
	"github.com/xensock/xensock/internal/rank/params"
)

// homeKeyGrace is how long rank 0 still waits once a caller has shown another
// key than the home directory's. Ranks that start late get their error in that time.
const homeKeyGrace = 5 * time.Second

const setKey = "export the same random OMPI_MCA_" + params.Prefix + params.Key + " for all ranks"

// A jobKey is the secret that admits a rank to its job.
type jobKey struct {
	secret   string
	advice   string        // This is for a rank whose key turns out to differ from another's.
	grace    time.Duration // This becomes modex.Meeting.KeyGrace.
	hostOnly error         // If it is not nil, it says why no other host can have the key.
}

// jobKey takes the first of these that exists: the user's key, the launcher's, the
// home directory's, and the one that the user has on this host alone.
func (c Config) jobKey() (jobKey, error) {
	if c.Key != "" {
		return jobKey{secret: c.Key, advice: "this rank's is from Config.Key or " + params.Prefix + params.Key}, nil
	}
	if c.Job.Key != "" {
		return jobKey{secret: c.Job.Key, advice: "this rank's is from mpirun: set " + params.Prefix + params.Key + " for all ranks or for none"}, nil
	}
	home, homeErr := keyfile.InHome(os.Getenv("HOME"))
	if errors.Is(homeErr, keyfile.ErrUnavailable) {
		return hostKey(homeErr)
	}
	if homeErr != nil {
		return jobKey{}, homeErr
	}
	key := jobKey{
		secret: home.Secret,
		advice: fmt.Sprintf("this rank's is in %s: where ranks do not share a home directory, copy that file to each with scp -p, or %s", home.Path, setKey),
	}
	if !c.Job.OneHost {
		key.grace = homeKeyGrace
	}
	return key, nil
}

func hostKey(homeErr error) (jobKey, error) {
	host, err := keyfile.OnHost()
	if err != nil {
		return jobKey{}, fmt.Errorf("the job has no key: %w; %w (%s)", homeErr, err, setKey)
	}
	return jobKey{secret: host.Secret, advice: fmt.Sprintf("this rank's is in %s, as %v: %s", host.Path, homeErr, setKey), hostOnly: homeErr}, nil
}

// allows refuses a meeting beyond loopback, unless other hosts can have the key.
// A host name never counts as loopback, whatever it resolves to here.
func (k jobKey) allows(hosts ...string) error {
	if k.hostOnly == nil {
		return nil
	}
	for _, host := range hosts {
		if ip, err := netip.ParseAddr(host); err != nil || !ip.IsLoopback() {
			return fmt.Errorf("a job with no key may meet only on loopback, and not at %s: %w (%s, or give them a shared home directory)", host, k.hostOnly, setKey)
		}
	}
	return nil
}
