package redis

import (
	"cmp"
	"context"
	"maps"
	"slices"

	"github.com/locks/locks/redis/internal/transport"
	"github.com/locks/locks/sqllock/driver"
)

// Any two majorities share a server. So a majority's answers show every grant
// and every recorded tick, and what it is told reaches every holder.

// survey returns the answers of a majority at least.
func survey[T any](ctx context.Context, d *redlock, ask func(context.Context, server) (T, error)) ([]T, error) {
	as := transport.Poll(ctx, d.members, transport.Answers[T].Quorate, func(ctx context.Context, i int) (T, error) {
		return ask(ctx, d.at(i))
	})
	if !as.Quorate() {
		return nil, cmp.Or(ctx.Err(), as.Failure())
	}
	return as.Values(), nil
}

func (d *redlock) List(ctx context.Context, prefix string) ([]driver.Info, error) {
	return d.elect(survey(ctx, d, func(ctx context.Context, s server) ([]entry, error) { return s.list(ctx, prefix) }))
}

func (d *redlock) Holders(ctx context.Context, names []string) ([]driver.Info, error) {
	names = slices.Clone(names) // a slow server is asked after this returns
	return d.elect(survey(ctx, d, func(ctx context.Context, s server) ([]entry, error) { return s.holders(ctx, names) }))
}

// mayHold reports whether a grant's votes, and the servers that have not
// answered, could be a majority.
func (d *redlock) mayHold(votes, answered int) bool {
	return votes+len(d.members)-answered > len(d.members)/2
}

// elect shows for each name the grant with the most votes, if it may hold.
func (d *redlock) elect(lists [][]entry, err error) ([]driver.Info, error) {
	byName := map[string][]entry{}
	for _, e := range slices.Concat(lists...) {
		byName[e.Name] = append(byName[e.Name], e)
	}
	var infos []driver.Info
	for _, entries := range byName {
		votes := commonest(entries, func(e entry) string { return e.id })
		if !d.mayHold(len(votes), len(lists)) {
			continue
		}
		// A vote that came too late to be confirmed has a token of its own.
		info := commonest(votes, func(e entry) int64 { return e.Token })[0].Info
		info.Revoked = slices.ContainsFunc(votes, func(e entry) bool { return e.Revoked })
		infos = append(infos, info)
	}
	return infos, err
}

// commonest returns the largest set of entries that have the same key.
func commonest[K comparable](entries []entry, key func(entry) K) (largest []entry) {
	sets := map[K][]entry{}
	for _, e := range entries {
		set := append(sets[key(e)], e)
		sets[key(e)] = set
		if len(set) > len(largest) {
			largest = set
		}
	}
	return largest
}

func (d *redlock) Revoke(ctx context.Context, name string, token int64) error {
	return d.takeAway(ctx, revoke, name, token)
}

func (d *redlock) ForceRelease(ctx context.Context, name string, token int64) error {
	return d.takeAway(ctx, force, name, token)
}

// takeAway learns the ids before it acts, so that a slow server cannot apply it
// to the next holder.
func (d *redlock) takeAway(ctx context.Context, forced bool, name string, token int64) error {
	seen, err := survey(ctx, d, func(ctx context.Context, s server) (entry, error) {
		e, _, err := readEntry(name, s.Do(ctx, inspectOp(name)))
		return e, err
	})
	if err != nil {
		return err
	}
	byGrant := map[string][]entry{}
	for _, e := range seen {
		byGrant[e.id] = append(byGrant[e.id], e)
	}
	delete(byGrant, "")
	if token != 0 {
		// Its token is on a majority, and so on one of these servers.
		maps.DeleteFunc(byGrant, func(_ string, votes []entry) bool {
			return !d.mayHold(len(votes), len(seen)) || !slices.ContainsFunc(votes, func(e entry) bool { return e.Token == token })
		})
		if len(byGrant) == 0 {
			return errNoToken
		}
	}
	_, err = survey(ctx, d, func(ctx context.Context, s server) (struct{}, error) {
		for id, votes := range byGrant {
			if forced && d.mayHold(len(votes), len(seen)) {
				// A vote that arrives late, and one on a server that this call
				// misses, could make a majority again. A full server still deletes.
				_ = s.void(ctx, name, id)
			}
			// Each server has its own SINCE, so the id alone must match.
			if err := s.takeAway(ctx, forced, name, id, 0, 0); err != nil {
				return struct{}{}, err
			}
		}
		return struct{}{}, nil
	})
	return err
}
