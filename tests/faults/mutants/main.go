// Command mutants is tests/mutate. It runs the harness with one bug planted in the
// product, and wants the bug's own scene to fail for the bug's own reason. It
// leaves the source as it is, and runs in the folder tests.
package main

import (
	"errors"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
)

var (
	list  = flag.Bool("list", false, "print the names of the bugs")
	quick = flag.Bool("check", false, "only check that each bug still applies and compiles")
	side  = flag.Int("side-by-side", 3, "how many bugs are tried at once")
)

func main() {
	flag.Usage = func() {
		fmt.Fprintln(os.Stderr, "usage: tests/mutate [FLAG...] [NAME...]")
		flag.PrintDefaults()
	}
	flag.Parse()
	if err := run(flag.Args()); err != nil {
		fmt.Fprintln(os.Stderr, "tests/mutate:", err)
		os.Exit(1)
	}
}

func run(names []string) error {
	chosen, err := choose(names)
	if err != nil {
		return err
	}
	if *list {
		for _, b := range chosen {
			fmt.Println(b.name)
		}
		return nil
	}
	// The build has every bug, so that it is cached whichever are chosen.
	sources, changes, err := plantAll("..")
	if err != nil {
		return err
	}
	dir, err := os.MkdirTemp("", "sqllock-mutate-")
	if err != nil {
		return err
	}
	defer func() { _ = os.RemoveAll(dir) }()
	// Servers may run as another user.
	if err := errors.Join(os.Chmod(dir, 0o755), sources.build(dir)); err != nil {
		return err
	}
	if *quick {
		fmt.Printf("%d planted bugs still apply\n", len(bugs))
		return nil
	}

	var (
		hunts  errgroup.Group
		caught atomic.Int64
	)
	hunts.SetLimit(max(*side, 1))
	for _, b := range chosen {
		hunts.Go(func() error {
			report, err := b.hunt(dir, changes[b.name])
			if err != nil {
				fmt.Printf("FAIL  %s: %v\n", b.name, err)
				return errors.New("not every bug was caught")
			}
			caught.Add(1)
			fmt.Printf("ok    %s: %s\n", b.name, report)
			return nil
		})
	}
	err = hunts.Wait()
	fmt.Printf("%d of %d planted bugs were caught\n", caught.Load(), len(chosen))
	return err
}

func choose(names []string) (chosen []bug, err error) {
	if len(names) == 0 {
		return bugs, nil
	}
	for _, name := range names {
		i := slices.IndexFunc(bugs, func(b bug) bool { return b.name == name })
		if i < 0 {
			return nil, fmt.Errorf("there is no bug named %q; --list prints the names", name)
		}
		chosen = append(chosen, bugs[i])
	}
	return chosen, nil
}

// plantAll returns the sources of the shared build, and what each bug changes.
func plantAll(root string) (sources overlay, changes map[string][]change, err error) {
	if root, err = filepath.Abs(root); err != nil {
		return nil, nil, err
	}
	sources, changes = overlay{}, map[string][]change{}
	for _, b := range bugs {
		planted, failure := b.plant(root)
		if _, twice := changes[b.name]; twice {
			failure = errors.New("two bugs have this name")
		}
		for _, c := range planted {
			failure = errors.Join(failure, sources.add(b.name, c))
		}
		if changes[b.name] = planted; failure != nil {
			err = errors.Join(err, fmt.Errorf("%s: %w; mend it in tests/faults/mutants", b.name, failure))
		}
	}
	return sources, changes, err
}

// hunt runs the bug's check.
func (b bug) hunt(dir string, changes []change) (string, error) {
	path, err := program(dir, b.name, changes)
	if err != nil {
		return "", err
	}
	defer func() { _ = os.Remove(filepath.Join(dir, b.name)) }() // if there is a copy
	pattern, start := "^"+strings.ReplaceAll(b.check.test, "/", "$/^")+"$", time.Now()
	cmd := exec.Command(path, "-test.v", "-test.timeout=10m", "-test.run", pattern)
	// With CI set, a missing server does not pass for a survivor.
	cmd.Dir, cmd.Env = "faults", append(os.Environ(), bugVariable+"="+b.name, "SQLLOCK_TEST_COMMANDS="+dir, "CI=true", "TMPDIR="+dir)
	output, err := cmd.CombinedOutput()
	rule, err := b.check.judge(string(output), err != nil)
	return fmt.Sprintf("caught by %s in %.0f s, broken: %s", b.check.test, time.Since(start).Seconds(), rule), err
}
