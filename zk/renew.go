package zk

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/go-zookeeper/zk"

	"github.com/locks/locks/sqllock/driver"
	"github.com/locks/locks/zk/internal/conn"
)

// Why a grant is lost.
var (
	errNodeGone    = fmt.Errorf("%w: its ZooKeeper node was deleted", driver.ErrForcedOut)
	errSessionGone = fmt.Errorf("%w with its ZooKeeper session", driver.ErrExpired)
	errNoGrant     = fmt.Errorf("%w: that grant does not hold the name", driver.ErrLost)
)

// unrevoked is the version of a contender's node until Revoke rewrites it.
const unrevoked = 0

func (b *backend) Renew(ctx context.Context, grants []driver.Grant) []error {
	errs := make([]error, len(grants))
	// The server may have granted one timeout to sessions that asked for several.
	bySession := map[session][]int{}
	for i, g := range grants {
		if c := b.lookUp(g.ID); c != nil {
			bySession[c.session] = append(bySession[c.session], i)
		} else {
			errs[i] = errNoGrant
		}
	}
	var wg sync.WaitGroup
	for s, indexes := range bySession {
		paths := make([]string, len(indexes))
		for n, i := range indexes {
			paths[n] = grants[i].Ref
		}
		wg.Go(func() {
			checks, err := conn.Call(ctx, s.Session, func(ctx context.Context) ([]error, error) { return s.renew(ctx, paths) })
			for n, i := range indexes {
				if err != nil {
					errs[i] = s.verdict(err)
				} else {
					errs[i] = s.verdict(s.Explain(checks[n]))
				}
			}
		})
	}
	wg.Wait()
	return errs
}

func (s session) renew(ctx context.Context, paths []string) ([]error, error) {
	if err := s.ShowLife(ctx); err != nil {
		return nil, err
	}
	checks := s.WriteEach(paths, func(path string) conn.Op { return conn.Check(path, unrevoked) })
	if i := slices.IndexFunc(checks, conn.Dropped); i >= 0 {
		return nil, checks[i]
	}
	return checks, nil
}

// verdict says what a failed check of a holder's node means for its grant.
func (s session) verdict(err error) error {
	switch {
	case errors.Is(err, zk.ErrNoNode):
		return errNodeGone
	case errors.Is(err, zk.ErrBadVersion):
		return driver.ErrRevoked
	case err != nil && s.Ended():
		return errSessionGone
	}
	return err
}
