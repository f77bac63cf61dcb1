// Package launch reads what mpirun or srun has told a process about its job.
// It trusts the environment, but bounds what it makes of it.
package launch

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"
)

// A Job is a process's place in a launched job.
type Job struct {
	Rank, Size int
	// Name is the same for all ranks, and differs between jobs that run at once.
	Name string
	// Key is a random secret of the job, if the launcher makes one.
	Key string
	// OneHost says that all ranks are on this host.
	OneHost bool
	// Hosts are names and addresses where rank 0 may be, the likeliest first.
	Hosts []string
	// Hidden says that this is rank 0, and that the others cannot know its host.
	Hidden bool
}

// ErrNone means that no known launcher started the process.
var ErrNone = errors.New("neither mpirun nor srun started this process")

// Read prefers mpirun's word, as mpirun may itself run under Slurm.
func Read(env func(string) string) (Job, error) {
	switch {
	case env("OMPI_COMM_WORLD_RANK") != "":
		return openMPI(env)
	// A batch script has a SLURM_PROCID too, but is no step.
	case env("SLURM_STEP_NUM_TASKS") != "":
		return slurm(env)
	}
	return Job{}, ErrNone
}

func numbered(env func(string) string, rank, size string) (j Job, err error) {
	var sizeErr error
	j.Rank, err = strconv.Atoi(env(rank))
	j.Size, sizeErr = strconv.Atoi(env(size))
	if err != nil || sizeErr != nil {
		return j, fmt.Errorf("%s is %q and %s is %q: both must be numbers", rank, env(rank), size, env(size))
	}
	return j, nil
}

// Open MPI 5 names a job after mpirun's host and process.
var prrteNamespace = regexp.MustCompile(`^[^-]+-(.+)-\d+@\d+$`)

func openMPI(env func(string) string) (Job, error) {
	j, err := numbered(env, "OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE")
	mpirun := env("OMPI_MCA_orte_hnp_uri")
	j.Name = "mpirun " + env("PMIX_NAMESPACE") + " " + mpirun
	// Open MPI 4.1 reads this from /dev/urandom for each job. Under Open MPI 5 it
	// may be inherited from a Slurm step, where it only spells out the step's ID.
	if mpirun != "" {
		j.Key = env("OMPI_MCA_orte_precondition_transports")
	}
	j.OneHost = env("OMPI_COMM_WORLD_LOCAL_SIZE") == env("OMPI_COMM_WORLD_SIZE")

	// Open MPI 4.1 gives all ranks mpirun's addresses, and those on other hosts
	// a list of the job's hosts that starts with mpirun's.
	j.Hosts = uriHosts(mpirun)
	nodes, _, _ := strings.Cut(env("OMPI_MCA_orte_node_regex"), "@")
	j.Hosts = append(j.Hosts, expand(nodes)...)
	allocation := expand(env("SLURM_JOB_NODELIST"))
	if m := prrteNamespace.FindStringSubmatch(env("PMIX_NAMESPACE")); m != nil {
		j.Hosts = append(j.Hosts, m[1])
		here := cmp.Or(env("PMIX_HOSTNAME"), m[1])
		j.Hidden = j.Rank == 0 && !j.OneHost && len(allocation) == 0 && short(here) != short(m[1])
	}
	j.Hosts = append(j.Hosts, allocation...)
	return j, err
}

func short(host string) string {
	name, _, _ := strings.Cut(host, ".")
	return name
}

func slurm(env func(string) string) (Job, error) {
	j, err := numbered(env, "SLURM_PROCID", "SLURM_STEP_NUM_TASKS")
	j.Name = "srun " + env("SLURM_JOB_ID") + "." + env("SLURM_STEP_ID")
	j.OneHost = env("SLURM_STEP_NUM_NODES") == "1"
	j.Hosts = expand(env("SLURM_STEP_NODELIST"))
	return j, err
}

// uriHosts reads "123.0;tcp://10.0.0.1,10.1.0.1:5000;tcp6://[fd00::1]:5001".
func uriHosts(uri string) (hosts []string) {
	for part := range strings.SplitSeq(uri, ";") {
		_, addrs, _ := strings.Cut(part, "://")
		if port := strings.LastIndexByte(addrs, ':'); port > 0 {
			for host := range strings.SplitSeq(addrs[:port], ",") {
				hosts = append(hosts, strings.Trim(host, "[]"))
			}
		}
	}
	return hosts
}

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
