package doctor

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"time"

	"github.com/xensock/xensock/internal/base/advice"
)

// An emulated guest can take a minute to load every component.
const ompiTimeout = 3 * time.Minute

var (
	release = regexp.MustCompile(`Open MPI v?(\S+)`)
	// refusal is what the component prints if it declines to be registered.
	refusal = regexp.MustCompile(`xensock: not loaded: (.*); ((?:build it|install xensock) again.*)`)
	// loadError is the dynamic loader's message, as Open MPI passes it on.
	loadError = regexp.MustCompile(`unable to open mca_btl_xensock: (.*?)( \(ignored\))?\n`)
)

// component has Open MPI itself load the component, as a job would.
func (e checker) component(ctx context.Context, ompiInfo string) {
	const name, build = "component", "build it with this Open MPI's mpicc: make component MPICC=..."
	ctx, cancel := context.WithTimeoutCause(ctx, ompiTimeout, fmt.Errorf("it has not ended in %v", ompiTimeout))
	defer cancel()
	runOmpiInfo := func(args ...string) (string, error) {
		cmd := exec.CommandContext(ctx, ompiInfo, args...)
		cmd.Env = append(os.Environ(), "OMPI_MCA_mca_base_component_show_load_errors=1")
		cmd.WaitDelay = time.Second
		out, err := cmd.CombinedOutput()
		return string(out), cmp.Or(context.Cause(ctx), err)
	}
	out, err := runOmpiInfo("--version")
	version := release.FindStringSubmatch(out)
	switch {
	case errors.Is(err, exec.ErrNotFound) && len(e.Domains()) > 0: // a host needs no Open MPI
		return
	case errors.Is(err, exec.ErrNotFound):
		e.add(Warning, name, ompiInfo+" is not on the PATH; only MPI jobs need it", "install Open MPI 4.1 or 5, or name its ompi_info with --ompi-info")
		return
	case errors.Is(err, fs.ErrNotExist), errors.Is(err, fs.ErrPermission), err == nil && version == nil:
		e.add(Broken, name, fmt.Sprintf("%s tells no version of Open MPI: %v", ompiInfo, cmp.Or(err, errors.New("it is another program"))), "name Open MPI's ompi_info with --ompi-info")
		return
	case err != nil:
		e.add(Broken, name, fmt.Sprintf("%s failed: %v", ompiInfo, err), cmp.Or(advice.Cure(err), "run "+ompiInfo+" --version to see why"))
		return
	}
	mpi := "Open MPI " + version[1]
	out, err = runOmpiInfo("--parsable", "--level", "2", "--path", "pkglibdir", "--param", "all", "xensock", "--param", "pml", "base", "--param", "mtl", "base", "--param", "btl", "base")
	switch refused, unloadable := refusal.FindStringSubmatch(out), loadError.FindStringSubmatch(out); {
	case refused != nil:
		e.add(Broken, name, refused[1], refused[2])
	case strings.Contains(out, "mca:btl:xensock:param"):
		e.companions(name, mpi, listing(out))
		e.selection(listing(out))
		e.pmixPath(version[1], listing(out))
	case unloadable != nil:
		e.add(Broken, name, fmt.Sprintf("%s cannot load it: %s", mpi, unloadable[1]), build)
	case err != nil:
		e.add(Broken, name, fmt.Sprintf("%s failed: %v", ompiInfo, err), cmp.Or(advice.Cure(err), "run "+ompiInfo+" --param all xensock to see why"))
	default:
		e.add(Warning, name, mpi+" does not find it; only MPI jobs need it", "install xensock here, or "+build)
	}
}

// companions checks, in ompi_info's list, that Open MPI finds the components that go with the BTL.
func (e checker) companions(name, mpi string, l listing) {
	var missing []string
	for _, framework := range []string{"osc", "coll", "hook"} {
		if !l.has(framework, "xensock") {
			missing = append(missing, "mca_"+framework+"_xensock.so")
		}
	}
	if len(missing) == 0 {
		e.ok(name, "ompi_info of %s loads it", mpi)
		return
	}
	e.add(Warning, name, fmt.Sprintf("%s loads the BTL, but not %s", mpi, strings.Join(missing, " or ")), "install all of xensock's files again, in one directory")
}

var setsComponentPath = regexp.MustCompile(`(?m)^\s*mca_base_component_path\s*=`)

// pmixPath looks for a setting of Debian's PMIx. Open MPI 5's mpirun passes it on to the ranks,
// where it hides components that ompi_info finds.
func (e checker) pmixPath(version string, l listing) {
	libraries := l.value("path:pkglibdir")
	if !strings.HasPrefix(version, "5.") || libraries == "" {
		return
	}
	file := filepath.Join(libraries, "../../../pmix2/share/pmix-mca-params.conf")
	settings, _ := os.ReadFile(file) // only Debian and its kin have it
	if setsComponentPath.Match(settings) {
		e.add(Warning, "component", file+" sets mca_base_component_path, with which mpirun hides xensock from the ranks", "delete that line")
	}
}
