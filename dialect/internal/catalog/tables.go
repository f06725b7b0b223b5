package catalog

// The tables of sqllock.
const (
	locks      = "sqllock_locks"
	heartbeats = "sqllock_heartbeats"
	ticks      = "sqllock_ticks"
	endings    = "sqllock_endings"
	rows       = "sqllock_rows"
	sessions   = "sqllock_sessions"
	tokens     = "sqllock_tokens"
)

// Names lists the tables for an IN of SQL.
const Names = "('" + locks + "','" + heartbeats + "','" + ticks + "','" + endings + "','" + rows + "','" + sessions + "','" + tokens + "')"

// Class is what a column must be able to keep.
type Class int

// The classes of column.
const (
	Anything Class = iota // it only has to be there
	Name                  // 512 bytes, compared exactly
	ID                    // 64 bytes, compared exactly
	Number                // 64 bits
	Time                  // microseconds, the same in every zone
)

type column struct {
	name  string
	class Class
}

// shape is what the library assumes of a table. More columns and indexes do no harm.
type shape struct {
	table   string
	key     []string
	columns []column
	// fleeting says that a crash may empty the table without freeing a lock.
	fleeting bool
}

var shapes = []shape{
	{table: locks, key: []string{"name", "position"}, columns: []column{
		{"name", Name}, {"position", Number}, {"id", ID}, {"owner", Anything}, {"mode", Anything}, {"token", Number}, {"state", Anything},
		{"ended", Anything}, {"since", Time}, {"expires_at", Time}, {"heartbeat", Number}, {"lease", Anything}, {"under", Anything},
	}},
	{table: heartbeats, key: []string{"id"}, columns: []column{{"id", Number}, {"beat_at", Time}, {"expires_at", Time}}},
	{table: ticks, key: []string{"name"}, columns: []column{{"name", Name}, {"tick", Time}}},
	{table: endings, key: []string{"name", "token"}, columns: []column{{"name", Name}, {"token", Number}, {"ended_at", Time}, {"report", Number}}},
	{table: sessions, key: []string{"position", "session"}, columns: []column{{"position", Number}, {"session", Anything}}},
	{table: rows, key: []string{"name"}, fleeting: true, columns: []column{{"name", Name}, {"used_at", Anything}}},
}
