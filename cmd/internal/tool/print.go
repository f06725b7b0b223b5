package tool

import (
	"fmt"
	"io"
	"io/fs"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/locks/locks/cmd/internal/cli"
	"github.com/locks/locks/cmd/internal/connect"
	"github.com/locks/locks/dialect"
	"github.com/locks/locks/migrations"
)

var migrationFiles = map[string]fs.FS{
	"postgres": migrations.Postgres(), "postgresql": migrations.Postgres(),
	"mysql": migrations.MySQL(), "mariadb": migrations.MySQL(), "sqlite": migrations.SQLite(),
}

func (t *tool) printCommand() *cobra.Command {
	var goose bool
	cmd := &cobra.Command{
		Use:       "print [postgres|mysql|sqlite]",
		Short:     "Print the SQL of up, for a dialect or for the URL's, without connecting",
		Args:      cobra.MaximumNArgs(1),
		ValidArgs: []string{"postgres", "mysql", "sqlite"},
		RunE: cli.Run(func(cmd *cobra.Command, args []string) error {
			if len(args) == 1 {
				return t.printMigrations(cmd, args[0], goose)
			}
			return t.withStore(cmd, func(store *connect.Store) error {
				if store.DB == nil {
					return errNoSchema
				}
				return t.printMigrations(cmd, store.Dialect, goose)
			})
		}),
	}
	cmd.Flags().BoolVar(&goose, "goose", false, "print a migration for goose, with its down")
	return cmd
}

// upFiles returns the names of a dialect's migrations, in order.
func upFiles(files fs.FS) []string {
	names, _ := fs.Glob(files, "*.up.sql") // fails only for a malformed pattern
	return names
}

func (t *tool) printMigrations(cmd *cobra.Command, name string, goose bool) error {
	server := strings.ToLower(strings.TrimSpace(name))
	files := migrationFiles[server]
	if files == nil {
		return cli.Usage("the dialect %q is none of postgres, mysql and sqlite", name)
	}
	if err := cli.FromEnvironment(cmd.Flags(), "schema"); err != nil {
		return err
	}
	if t.schema != "" {
		cmd.PrintErrf("sqllock: these statements name no schema; run them with %q as the search_path or, on MySQL, as the database\n", t.schema)
	}

	// A routine has semicolons inside, so whoever splits the script must be told
	// where it ends. Only the clients of MySQL cannot tell by themselves.
	mysql, frame := server == "mysql" || server == "mariadb", "-- +goose StatementBegin\n%s;\n-- +goose StatementEnd\n"
	if mysql && !goose {
		frame = "DELIMITER //\n%s//\nDELIMITER ;\n"
	}
	var script strings.Builder
	add := func(file string) {
		text, _ := fs.ReadFile(files, file) // it is embedded
		fmt.Fprintf(&script, "\n-- %s\n"+frame, file, strings.TrimSuffix(string(text), ";\n"))
	}
	names := upFiles(files)
	if goose {
		script.WriteString("-- +goose Up\n")
	}
	if mysql {
		script.WriteString(dialect.BeforeMySQLMigrations + ";\n")
	}
	for _, file := range names {
		add(file)
	}
	if mysql {
		script.WriteString(dialect.AfterMySQLMigrations + ";\n")
	}
	if goose {
		script.WriteString("\n-- +goose Down\n")
		for _, file := range slices.Backward(names) {
			add(strings.Replace(file, ".up.", ".down.", 1))
		}
	}
	_, err := io.WriteString(cmd.OutOrStdout(), script.String())
	return err
}
