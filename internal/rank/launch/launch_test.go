package launch

import (
	"errors"
	"reflect"
	"strings"
	"testing"
)

func read(variables string) (Job, error) {
	env := map[string]string{}
	for pair := range strings.FieldsSeq(variables) {
		name, value, _ := strings.Cut(pair, "=")
		env[name] = value
	}
	return Read(func(name string) string { return env[name] })
}

func TestLaunchers(t *testing.T) {
	const (
		mpirun = "OMPI_COMM_WORLD_RANK=0 OMPI_COMM_WORLD_SIZE=2 OMPI_COMM_WORLD_LOCAL_SIZE=1 "
		uri    = "12.0;tcp://192.0.2.1,198.51.100.1:44131;tcp6://[2001:db8::1]:5"
		five   = mpirun + "PMIX_NAMESPACE=prterun-log-in-9498@1 "
		name5  = "mpirun prterun-log-in-9498@1 "
	)
	words := strings.Fields
	for env, want := range map[string]Job{
		mpirun + "PMIX_NAMESPACE=13 OMPI_MCA_orte_precondition_transports=ab-cd OMPI_MCA_orte_node_regex=vm,n[2:1-2]@0(3) OMPI_MCA_orte_hnp_uri=" + uri: {
			Size: 2, Name: "mpirun 13 " + uri, Key: "ab-cd", Hosts: words("192.0.2.1 198.51.100.1 2001:db8::1 vm n01 n02")},
		five + "PMIX_HOSTNAME=log-in.example":                                  {Size: 2, Name: name5, Hosts: words("log-in")},
		five + "PMIX_HOSTNAME=a":                                               {Size: 2, Name: name5, Hosts: words("log-in"), Hidden: true},
		five + "PMIX_HOSTNAME=a OMPI_COMM_WORLD_LOCAL_SIZE=2":                  {Size: 2, Name: name5, Hosts: words("log-in"), OneHost: true},
		five + "PMIX_HOSTNAME=a SLURM_JOB_NODELIST=a,b SLURM_STEP_NUM_TASKS=9": {Size: 2, Name: name5, Hosts: words("log-in a b")},
		"SLURM_PROCID=3 SLURM_STEP_NUM_TASKS=4 SLURM_JOB_ID=7 SLURM_STEP_ID=1 SLURM_STEP_NODELIST=n[09-10]": {
			Rank: 3, Size: 4, Name: "srun 7.1", Hosts: words("n09 n10")},
	} {
		if got, err := read(env); err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("%s:\ngot  %+v, %v\nwant %+v", env, got, err, want)
		}
	}
	if _, err := read("SLURM_PROCID=0 SLURM_NTASKS=4"); !errors.Is(err, ErrNone) {
		t.Errorf("a batch script: %v", err)
	}
	if _, err := read("OMPI_COMM_WORLD_RANK=0"); err == nil || !strings.Contains(err.Error(), "OMPI_COMM_WORLD_SIZE") {
		t.Errorf("no size: %v", err)
	}
}

// srun --mpi=pmix makes this value of the job's and the step's IDs.
func TestSlurmsTransportKeyIsNoSecret(t *testing.T) {
	const step = "SLURM_PROCID=0 SLURM_STEP_NUM_TASKS=2 OMPI_MCA_orte_precondition_transports=0000000700000001-0000000700000001 "
	for _, env := range []string{step, step + "OMPI_COMM_WORLD_RANK=0 OMPI_COMM_WORLD_SIZE=2 PMIX_NAMESPACE=prterun-a-9@1"} {
		if job, err := read(env); err != nil || job.Key != "" {
			t.Errorf("%s: got %+v, %v", env, job, err)
		}
	}
}

func TestHostLists(t *testing.T) {
	for list, want := range map[string]string{
		"":                                     "",
		"n[2:1-2,5],bar-[1:7-8]x,[2:10].0.0.1": "n01 n02 n05 bar-7x bar-8x 10.0.0.1",
		"r[1-2]n[01,3]":                        "r1n01 r1n3 r2n01 r2n3",
		"n[1-9000000000000000000],z":           "n1 n2 n3 n4 n5 n6 n7 n8",
		"n[x],m[3-1],a":                        "a",
	} {
		if got := strings.Join(expand(list), " "); got != want {
			t.Errorf("%s: got %q", list, got)
		}
	}
}
