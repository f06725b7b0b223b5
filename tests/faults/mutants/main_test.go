package main

import (
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/locks/locks/tests/faults/internal/history"
)

func TestEveryBugStillApplies(t *testing.T) {
	if _, _, err := plantAll("../../.."); err != nil {
		t.Error(err)
	}
}

func TestEveryFlawOfTheModelIsPlanted(t *testing.T) {
	script, err := os.ReadFile("../../model/run")
	flaws := regexp.MustCompile(`(?m)^expect \w+ (\w+) clients`).FindAllStringSubmatch(string(script), -1)
	if len(flaws) == 0 {
		t.Fatalf("found no flaws: %v", err)
	}
	for _, flaw := range flaws {
		if name := strings.ReplaceAll(flaw[1], "_", "-"); !slices.ContainsFunc(modelBugs, func(b bug) bool { return b.name == name }) {
			t.Errorf("there is no bug named %s", name)
		}
	}
}

func TestOnlyTheRightFailureIsACatch(t *testing.T) {
	c := check{"TestA/b", []history.Rule{history.TokensRise}}
	for name, run := range map[string]struct {
		output         string
		failed, caught bool
	}{
		"caught":         {"broken: tokens rise: 1\n--- FAIL: TestA/b (1s)", true, true},
		"survived":       {"--- PASS: TestA/b (1s)", false, false},
		"never ran":      {"testing: warning: no tests to run", false, false},
		"another reason": {"gave up waiting\n--- FAIL: TestA/b (90s)", true, false},
		"timed out":      {"broken: tokens rise: 1\npanic: test timed out after 5m", true, false},
		"not compiled":   {"FAIL [build failed]", true, false},
	} {
		if _, err := c.judge(run.output, run.failed); (err == nil) != run.caught {
			t.Errorf("%s: got %v", name, err)
		}
	}
}
