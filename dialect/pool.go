package dialect

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"unicode/utf8"

	"golang.org/x/sync/singleflight"

	"github.com/locks/locks/dialect/internal/stmt"
	"github.com/locks/locks/internal/sqlconn"
	"github.com/locks/locks/internal/store"
	"github.com/locks/locks/internal/weakmap"
	"github.com/locks/locks/sqllock/driver"
)

// pool is what is known about one *sql.DB.
type pool struct {
	product atomic.Pointer[product]
	// home is the schema of those who name none. It is settled by the first
	// look that finds a table of sqllock, and never changes.
	home atomic.Pointer[string]
	// login is the schema in which the login's own search path has found the tables.
	login   atomic.Pointer[string]
	opened  sync.Map           // use to server, for those that passed their check
	opening singleflight.Group // by schema and strategy, for transactions
}

var pools weakmap.Map[sql.DB, pool]

// use is one way of using a pool.
type use struct {
	schema   string
	strategy store.Strategy
	inTx     bool
}

// maxSchemaBytes is MySQL's limit of 64 characters, at three bytes each.
const maxSchemaBytes = 192

var errSQLiteSessions = stmt.Refuse("SQLite has no row or advisory locks; use the lock table, with sqllock.Acquire or sqllock.Table")

// open does no I/O once it has succeeded. It keeps no failure, which a
// migration or a repair may end.
func (p *pool) open(ctx context.Context, q stmt.Querier, u use) (server, error) {
	if s, ok := p.opened.Load(u); ok {
		return s.(server), nil
	}
	s, err := p.inspect(ctx, q, u)
	if err != nil {
		return nil, Explain(err)
	}
	if _, ok := s.(store.Sessions); !ok && u.strategy != store.LockTable {
		return nil, errSQLiteSessions
	}
	if err := s.Check(u.strategy); err != nil {
		return nil, err
	}
	first, _ := p.opened.LoadOrStore(u, s)
	return first.(server), nil
}

// openTx is open for a transaction on db.
func (p *pool) openTx(ctx context.Context, db *sql.DB, tx driver.Tx, u use) (server, error) {
	product, err := p.detect(ctx, tx)
	if err == nil && product.search != nil && u.schema == "" && u.strategy == store.RowLocks {
		// Unless the login has tables, each transaction locks in the schema of its own session.
		u.schema, err = p.search(ctx, tx, product)
	}
	if err != nil {
		return nil, Explain(err)
	}
	if _, ok := p.opened.Load(u); !ok && product.lateSnapshot {
		// They share one connection, lest some find the pool full. Failing that, tx is asked.
		select {
		case r := <-p.opening.DoChan(fmt.Sprint(u), func() (any, error) { return nil, p.openBeside(context.WithoutCancel(ctx), db, u) }):
			if r.Err != nil && !errors.Is(r.Err, sqlconn.ErrNoSpare) && !errors.Is(r.Err, driver.ErrUnavailable) {
				return nil, r.Err
			}
		case <-ctx.Done():
		}
	}
	return p.open(ctx, tx, u)
}

// openBeside opens u on a connection that db has free.
func (p *pool) openBeside(ctx context.Context, db *sql.DB, u use) error {
	return sqlconn.Apart(db, Explain).Beside(ctx, nil, func(ctx context.Context, conn *sql.Conn) error {
		_, err := p.open(ctx, stmt.Conn{Conn: conn}, u)
		return err
	})
}

func (p *pool) detect(ctx context.Context, q stmt.Querier) (*product, error) {
	if known := p.product.Load(); known != nil {
		return known, nil
	}
	found, err := detect(ctx, q)
	if err == nil {
		p.product.Store(found)
	}
	return found, err
}

// search is product.search, which it spares once the login's schema is known.
func (p *pool) search(ctx context.Context, q stmt.Querier, product *product) (string, error) {
	if login := p.login.Load(); login != nil {
		return *login, nil
	}
	schema, byLogin, err := product.search(ctx, q)
	if byLogin {
		p.login.Store(&schema)
	}
	return schema, err
}

// inspect reads the catalog, and settles home if it can.
func (p *pool) inspect(ctx context.Context, q stmt.Querier, u use) (server, error) {
	if !utf8.ValidString(u.schema) || strings.ContainsRune(u.schema, 0) || len(u.schema) > maxSchemaBytes {
		return nil, fmt.Errorf("%w: a schema's name must be UTF-8 without NUL, of at most %d bytes", driver.ErrInvalidArgument, maxSchemaBytes)
	}
	product, err := p.detect(ctx, q)
	switch home := p.home.Load(); {
	case err != nil:
		return nil, err
	case u.schema != "", product.search != nil && u.strategy == store.AdvisoryLocks: // whose keys follow no search path
		return product.open(ctx, q, u.schema)
	case home != nil:
		return product.open(ctx, q, *home)
	case product.search != nil:
		if u.schema, err = p.search(ctx, q, product); err != nil {
			return nil, err
		}
	}
	s, err := product.open(ctx, q, u.schema)
	if err != nil {
		return nil, err
	}
	found := s.SchemaName()
	if s.HasTables() {
		p.home.CompareAndSwap(nil, &found)
	}
	if home := p.home.Load(); home != nil && *home != found { // another first use was quicker
		return product.open(ctx, q, *home)
	}
	return s, nil
}
