package main

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
)

// hpcc runs the HPC Challenge benchmark, which has its input and its results in the working directory.
type hpcc struct {
	dir      string
	template string // the input of the end-to-end tests
}

// The sizes of all HPCC's problems follow from the order of HPL's matrix.
const hplOrder, hplBlock = "1000", "80"

// fftTolerance is about a thousand times the error that rounding causes.
const fftTolerance = 1e-12

var hpccFailure = regexp.MustCompile(`FAILED|[1-9]\d* tests completed and failed`)

func (hpcc) command() []string { return []string{"hpcc"} }

// The keys are HPCC's own.
func (hpcc) rows() []row {
	return []row{
		{key: "HPL_time", label: "HPL, s"},
		{key: "MPIRandomAccess_time", label: "RandomAccess, s"},
		{key: "RandomlyOrderedRingLatency_usec", label: "Latency in a random ring, µs"},
		{key: "RandomlyOrderedRingBandwidth_GBytes", label: "Bandwidth in that ring, GB/s (higher is better)"},
		{key: "PTRANS_GBs", label: "PTRANS, GB/s (higher is better)"},
		{key: "MPIFFT_Gflops", label: "FFT, Gflop/s (higher is better)"},
	}
}

func (h hpcc) judged(job contender, ranks int) contender {
	results := filepath.Join(h.dir, "hpccoutf.txt")
	return func() (string, error) {
		// HPCC appends to its results.
		err := errors.Join(h.writeInput(ranks), os.RemoveAll(results))
		if err != nil {
			return "", err
		}
		out, err := job()
		if err != nil {
			return out, err
		}
		report, err := os.ReadFile(results)
		if err != nil {
			return out, err
		}
		figures, err := h.figures(string(report), ranks)
		if err != nil {
			return string(report), err
		}
		return out + figures, nil
	}
}

func (h hpcc) writeInput(ranks int) error {
	template, err := os.ReadFile(h.template)
	if err != nil {
		return err
	}
	filler := strings.NewReplacer("ROWS", strconv.Itoa(ranks/2),
		"problem size:\n64", "problem size:\n"+hplOrder, "block size:\n16", "block size:\n"+hplBlock)
	return os.WriteFile(filepath.Join(h.dir, "hpccinf.txt"), []byte(filler.Replace(string(template))), 0o600)
}

// figures fails unless the report shows that HPCC's own checks have passed.
func (h hpcc) figures(report string, ranks int) (string, error) {
	if hpccFailure.MatchString(report) {
		return "", errors.New("HPCC reports a failure")
	}
	summary := map[string]string{}
	for line := range strings.Lines(report) {
		key, value, _ := strings.Cut(strings.TrimSpace(line), "=")
		summary[key] = value
	}
	for key, expected := range map[string]string{
		"Success": "1", "CommWorldProcs": strconv.Itoa(ranks), "HPL_N": hplOrder, "HPL_NB": hplBlock,
		"PTRANS_residual": "0", "MPIRandomAccess_Errors": "0", "MPIRandomAccess_LCG_Errors": "0",
	} {
		if summary[key] != expected {
			return "", fmt.Errorf("HPCC reports %s=%s instead of %s", key, summary[key], expected)
		}
	}
	fftError, err := strconv.ParseFloat(summary["MPIFFT_maxErr"], 64)
	accurate := err == nil && fftError < fftTolerance
	if !accurate {
		return "", fmt.Errorf("HPCC reports MPIFFT_maxErr=%s, which is not below %g", summary["MPIFFT_maxErr"], fftTolerance)
	}
	var lines strings.Builder
	for _, r := range h.rows() {
		fmt.Fprintf(&lines, "figure %s %s\n", r.key, summary[r.key])
	}
	return lines.String(), nil
}
