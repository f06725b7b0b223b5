// Command sqllock runs commands under distributed locks, and administers them.
package main

import (
	"os"

	"github.com/locks/locks/cmd/internal/cli"
	"github.com/locks/locks/cmd/internal/tool"
)

func main() { os.Exit(cli.Execute(tool.Command())) }
