package operations_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/locks/locks/tests/internal/check"
	"github.com/locks/locks/tests/internal/commands"
	"github.com/locks/locks/tests/internal/targets"
)

// Each line runs once with flock for RUN, and once with sqllock run.
func TestRunsWhatFlockWould(t *testing.T) {
	t.Parallel()
	s, dir := targets.SQLite.Fresh(t), t.TempDir()
	bash := func(lock, line string) string {
		cmd := exec.CommandContext(check.Context(t), "bash", "-c", "{ "+strings.ReplaceAll(line, "RUN", lock)+"; } 2>/dev/null; echo code $?")
		cmd.Dir, cmd.Env = dir, []string{"PATH=" + os.Getenv("PATH"), "SQLLOCK_URL=" + s.URL}
		output, err := cmd.Output()
		check.OK(t, err)
		return string(output)
	}
	check.OK(t, os.WriteFile(filepath.Join(dir, "text"), []byte(`echo "$0" "$@"`), 0o600))
	bash("", "install text plain")
	for line, want := range map[string]string{
		`RUN n echo -n --url -- -c ''`:                                 "--url -- -c code 0",
		`RUN n -c 'echo a && exit 3'`:                                  "a\ncode 3",
		`SHELL=/bin/bash RUN -x n --command 'echo $0'`:                 "/bin/bash",
		`RUN --timeout 5 n ./plain 'a b'`:                              "./plain a b",
		`PATH=$PATH:. RUN n plain`:                                     "plain\ncode 0",
		`(unset PATH; RUN n sh -c 'env | grep -c ^PATH=')`:             "0",
		`RUN n printf %s $'\xff'`:                                      "\xff",
		`echo in | RUN n cat`:                                          "in",
		`RUN n sh -c 'cat <&3; echo out >&9' 3<text 9>&1`:              "out",
		`RUN -o n sh -c 'ls /proc/$$/fd' 7<text`:                       "\n7\n",
		`(trap '' HUP INT TSTP; RUN n grep Sig[IB] /proc/self/status)`: "80003",
		`(ulimit -Sn 300; umask 27; RUN n -c 'ulimit -n; umask')`:      "300\n0027",
		`RUN n sh -c 'kill -SEGV $$'`:                                  "code 139",
		`RUN n setsid sh -c 'exit 5'`:                                  "code 5",
		`RUN n yes | head -1`:                                          "y\ncode 0",
		`RUN n echo through > >(cat)`:                                  "code 0",
		`RUN n sh -c 'env -u SQLLOCK_HELD RUN --nonblock -E 9 n true'`: "code 9",
	} {
		got := bash(commands.Path(t, "sqllock")+" run", line)
		check.Contains(t, got, want)
		if !strings.Contains(line, ">(") { // whose output has no order
			check.Equal(t, line, got, bash("/usr/bin/flock", line))
		}
	}
}
