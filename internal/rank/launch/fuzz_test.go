package launch

import (
	"errors"
	"strings"
	"testing"

	"github.com/xensock/xensock/internal/testkit/fuzzkit"
)

func FuzzHostList(f *testing.F) {
	fuzzkit.Fuzz(f, func(t *testing.T, list string) {
		hosts := expand(list)
		if len(hosts) > maxHosts || list != "" && !strings.ContainsAny(list, ",[") && (len(hosts) != 1 || hosts[0] != list) {
			t.Errorf("%q", hosts)
		}
		for _, host := range hosts {
			if host == "" || len(host) > 5*len(list) {
				t.Errorf("%q", host)
			}
		}
	}, "vm1", "a,n[01-03,7]", "a,n[2:1-3,7]", "r[1-2]n[1-9223372036854775807]",
		// Each of the many ways to begin these names leads to none.
		"n"+strings.Repeat("[1-9]", 20)+"[x]", "n"+strings.Repeat("[1,2]", 60)+"[2-1]")
}

func FuzzEnvironment(f *testing.F) {
	fuzzkit.Fuzz(f, func(t *testing.T, environment string) {
		env := map[string]string{}
		for pair := range strings.SplitSeq(environment, " ") {
			name, value, _ := strings.Cut(pair, "=")
			env[name] = value
		}
		job, err := Read(func(name string) string { return env[name] })
		if err != nil && !errors.Is(err, ErrNone) && !strings.Contains(err.Error(), "must be numbers") ||
			err == nil && (job.Name == "" || len(job.Hosts) > 2*maxHosts+len(environment) || job.Hidden && (job.Rank != 0 || job.OneHost)) {
			t.Errorf("%+v, %v", job, err)
		}
	}, "OMPI_COMM_WORLD_RANK=1 OMPI_COMM_WORLD_SIZE=2 OMPI_MCA_orte_hnp_uri=123.0;tcp://192.0.2.1,192.0.2.2:5000;tcp6://[2001:db8::1]:5001 OMPI_MCA_orte_node_regex=vm[1:1-2]@0(2)",
		"OMPI_COMM_WORLD_RANK=0 OMPI_COMM_WORLD_SIZE=2 PMIX_NAMESPACE=prterun-vm1-77@1 PMIX_HOSTNAME=vm2",
		"SLURM_PROCID=3 SLURM_STEP_NUM_TASKS=4 SLURM_JOB_ID=9 SLURM_STEP_NODELIST=n[01-04]")
}
