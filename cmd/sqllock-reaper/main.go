// Command sqllock-reaper cleans up sqllock's tables on a schedule.
package main

import (
	"os"

	"github.com/locks/locks/cmd/internal/cli"
	"github.com/locks/locks/cmd/internal/sidecar"
)

func main() { os.Exit(cli.Execute(sidecar.Command())) }
