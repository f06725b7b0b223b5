package faults_test

import (
	"encoding/json"
	"errors"
	"os"
	"slices"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

// now is a clock that all processes of the machine share, and nobody sets.
func now() time.Duration {
	var t unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_MONOTONIC, &t) // fails only for an unknown clock
	return time.Duration(t.Nano())
}

// kind says what an event records, and which of its fields count.
type kind string

const (
	granted  kind = "granted"  // Acquire was called at From, and had returned at At
	believes kind = "believes" // the grant's Err was nil after At
	guarding kind = "guarding" // a transaction that it had guarded was still open after At
	saw      kind = "saw"      // after its grant, the holder read Balance
	wrote    kind = "wrote"    // the ledger has a guarded write of Balance under Token
	ticked   kind = "ticked"   // Once ran and recorded the tick Token
	failed   kind = "failed"   // a call gave an error of no documented kind

	forced  kind = "forced"  // ForceRelease ran between From and At
	severed kind = "severed" // connections ended between From and At: Client's, or with 0 everyone's
	injured kind = "fault"   // the fault Note began; for people only
)

type mode string

const (
	exclusive mode = ""
	reader    mode = "reader"
	permit    mode = "permit"
)

// permits is the limit of the one name that has them.
const permits = 2

type event struct {
	Kind    kind
	Client  int           `json:",omitzero"`
	Grant   int64         `json:",omitzero"` // counts the client's grants
	Name    string        `json:",omitzero"`
	Mode    mode          `json:",omitzero"`
	Token   int64         `json:",omitzero"`
	Balance int64         `json:",omitzero"`
	From    time.Duration `json:",omitzero"`
	At      time.Duration `json:",omitzero"`
	Note    string        `json:",omitzero"`
	Certain bool          `json:",omitzero"` // a forced or severed event spared nothing that it could hit
}

// history is the events of a run. Those of one client are in order.
type history struct {
	mu     sync.Mutex
	events []event
	counts map[kind]int
}

func (h *history) add(e event) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.counts == nil {
		h.counts = map[kind]int{}
	}
	h.events = append(h.events, e)
	h.counts[e.Kind]++
}

func (h *history) count(k kind) int {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.counts[k]
}

func (h *history) snapshot() []event {
	h.mu.Lock()
	defer h.mu.Unlock()
	return slices.Clip(h.events)
}

// save writes a line of JSON for each event to a file that outlives the test.
func save(events []event) (path string, err error) {
	file, err := os.CreateTemp("", "sqllock-history-*.jsonl")
	if err != nil {
		return "", err
	}
	encoder := json.NewEncoder(file)
	for _, e := range events {
		if err == nil {
			err = encoder.Encode(e)
		}
	}
	return file.Name(), errors.Join(err, file.Close())
}
