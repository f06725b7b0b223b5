package mysql

import (
	"errors"
	"slices"

	"github.com/go-sql-driver/mysql"

	"github.com/locks/locks/dialect/internal/stmt"
)

// troubles has the numbers, from the error references of MySQL and MariaDB, whose
// kind is not that of their class.
var troubles = map[uint16]stmt.Trouble{
	1205: stmt.Conflict, 1213: stmt.Conflict, 3572: stmt.Conflict, // a lock timeout, a deadlock, NOWAIT
	1020: stmt.Conflict, // MariaDB's snapshot isolation
	3058: stmt.Conflict, // a deadlock of GET_LOCK

	1203: stmt.GoingAway, 1226: stmt.GoingAway, // too many connections or queries for this user
	1568: stmt.GoingAway, // the application has left this connection in a transaction
	1461: stmt.GoingAway, // too many prepared statements

	1290: stmt.ReadOnly, 1792: stmt.ReadOnly, 1836: stmt.ReadOnly, 1874: stmt.ReadOnly, 1036: stmt.ReadOnly,
	3809: stmt.ReadOnly, 3989: stmt.ReadOnly, // a database that is READ ONLY
	1142: stmt.Denied, 1143: stmt.Denied, 1370: stmt.Denied,
	1146: stmt.MissingTable, 1305: stmt.MissingTable, // or a routine
	1304: stmt.RoutineExists,
	1665: stmt.StatementLog, 1666: stmt.StatementLog, 1671: stmt.StatementLog,

	// These have the general class, and yet will fail in the same way again.
	1130: stmt.Other, 1251: stmt.Other, 1524: stmt.Other, 3159: stmt.Other, // the host, the plugin or the transport
	1820: stmt.Other, 1862: stmt.Other, 3118: stmt.Other, 4151: stmt.Other, // an expired password, a locked account
	1153: stmt.Other, 1301: stmt.Other, // max_allowed_packet
	1193: stmt.Other, 1229: stmt.Other, 1238: stmt.Other, // no such variable in a session
	1267: stmt.Other, 1270: stmt.Other, 1271: stmt.Other, 1300: stmt.Other, 1366: stmt.Other, 3854: stmt.Other, 3988: stmt.Other, // character sets
	1175: stmt.Other, 1288: stmt.Other, 1364: stmt.Other, 1442: stmt.Other, 1449: stmt.Other, 3819: stmt.Other, // what was added to a table
	1100: stmt.Other, 1399: stmt.Other, // the application's LOCK TABLES or XA
}

// passing has the classes, the first two characters of a SQLSTATE, of what can
// pass. HY is the general one. It holds a full disk, a timeout, offline_mode,
// and whatever a proxy or a server that is stopping has no better number for.
var passing = []string{"08", "40", "70", "HY", "\x00\x00"} // an error before the handshake has no state

// Classify reports whether err came from MySQL or MariaDB, and its kind.
func Classify(err error) (kind stmt.Trouble, fromServer bool) {
	var server *mysql.MySQLError
	if !errors.As(err, &server) {
		return stmt.Other, false
	}
	kind, listed := troubles[server.Number]
	if !listed && slices.Contains(passing, string(server.SQLState[:2])) {
		kind = stmt.GoingAway
	}
	return kind, true
}

// number returns the server's number for err, or zero.
func number(err error) uint16 {
	var server *mysql.MySQLError
	if errors.As(err, &server) {
		return server.Number
	}
	return 0
}

// mysqlBusy reports whether a statement gave up on a row lock.
func mysqlBusy(err error) bool { return number(err) == 1205 || number(err) == 3572 }

func mysqlDeadlock(err error) bool { return number(err) == 1213 }
