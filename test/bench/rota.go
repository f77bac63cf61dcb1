package main

import (
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"time"
)

// A rota is the file in which jobs that are alive together take turns, as testdata/rota.h describes.
type rota struct{ file *os.File }

// Where the fields of rota_page lie in the flags' file.
const (
	rotaJobs  = flagsOffset + 2048
	rotaSteps = rotaJobs + 4
)

func (r rota) store(offset int64, value int) error {
	_, err := r.file.WriteAt(binary.NativeEndian.AppendUint32(nil, uint32(value)), offset)
	return err
}

// joined returns how many jobs have joined, until their turns begin.
func (r rota) joined() (int, error) {
	var word [4]byte
	_, err := r.file.ReadAt(word[:], rotaSteps)
	return int(binary.NativeEndian.Uint32(word[:])) / 2, err
}

type jobEnd struct {
	contender int
	out       string
	err       error
}

// interleave is a schedule for programs that are built on testdata/sampling.h. All jobs of a round
// are alive together, and a turn is one sample of each row.
func (b bench) interleave(title string, rounds int, contenders []contender, take func(contender int, line string)) error {
	file, err := os.OpenFile(b.flags(), os.O_RDWR, 0)
	if err != nil {
		return err
	}
	defer file.Close()
	for round := range rounds {
		announce(title, round, rounds)
		ends, err := rota{file}.run(contenders, round)
		if err != nil {
			return err
		}
		for _, end := range ends {
			takeLines(end.contender, end.out, take)
		}
	}
	return nil
}

// run starts the contenders in order from first, and returns once all have ended.
func (r rota) run(contenders []contender, first int) ([]jobEnd, error) {
	err := errors.Join(r.store(rotaSteps, 0), r.store(rotaJobs, len(contenders)))
	ended := make(chan jobEnd, len(contenders))
	started := 0
	for ; started < len(contenders) && err == nil && len(ended) == 0; started++ {
		i := (first + started) % len(contenders)
		go func() {
			out, err := contenders[i]()
			ended <- jobEnd{i, out, err}
		}()
		err = r.awaitJoined(started+1, ended)
	}
	var ends []jobEnd
	for range started {
		if err != nil {
			// This makes the remaining jobs give up.
			err = errors.Join(err, r.store(rotaJobs, 0))
		}
		end := <-ended
		if err == nil && end.err != nil {
			err = fmt.Errorf("%w\n%s", end.err, end.out)
		}
		ends = append(ends, end)
	}
	return ends, errors.Join(err, r.store(rotaJobs, 0))
}

// awaitJoined also returns if a job has ended.
func (r rota) awaitJoined(jobs int, ended chan jobEnd) error {
	for len(ended) == 0 {
		joined, err := r.joined()
		if err != nil || joined >= jobs {
			return err
		}
		time.Sleep(2 * time.Millisecond)
	}
	return nil
}
