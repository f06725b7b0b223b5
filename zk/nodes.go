package zk

import (
	"errors"
	"time"

	"github.com/go-zookeeper/zk"

	"github.com/locks/locks/zk/internal/conn"
)

// makeDir makes sure of a name's container. It returns zk.ErrNoNode if someone
// has just removed it again.
func (s session) makeDir(dir string) error {
	acl, err := s.ACL()
	if err != nil {
		return err
	}
	_, err = s.Client.CreateContainer(dir, []byte(dirMark), zk.FlagContainer, acl)
	switch {
	case errors.Is(err, zk.ErrNodeExists):
		return s.checkDir(dir)
	case errors.Is(err, zk.ErrNoNode):
		if err := s.MakePath(s.locks); err != nil {
			return err
		}
		return s.makeDir(dir)
	}
	return err
}

// checkDir keeps another program's node from being overwritten or swept.
func (s session) checkDir(dir string) error {
	data, _, err := s.Client.Get(dir)
	if err == nil && string(data) != dirMark {
		return conn.Foreign(dir)
	}
	return err
}

// queue reads the contenders for a name; see parseQueue.
func (s session) queue(dir string) (queue []position, foreign string, err error) {
	children, _, err := s.Client.Children(dir)
	if err != nil && !errors.Is(err, zk.ErrNoNode) {
		return nil, "", err
	}
	queue, foreign = parseQueue(dir, children)
	return queue, foreign, nil
}

// entry reads a contender's node.
func (s session) entry(path string) (owner string, stat *zk.Stat, err error) {
	data, stat, err := s.Client.Get(path)
	if err != nil {
		return "", nil, err
	}
	owner, ok := decodeLabel(data)
	if !ok || stat.EphemeralOwner == 0 {
		return "", nil, conn.Foreign(path)
	}
	return owner, stat, nil
}

// clock returns the leader's time, from a node that exists only inside one
// transaction.
func (s session) clock() (time.Time, error) {
	path := s.scratch()
	results, err := s.Write(path,
		&zk.CreateRequest{Path: path, Acl: s.config.ACL}, &zk.SetDataRequest{Path: path, Version: conn.AnyVersion}, conn.Delete(path))
	switch {
	case errors.Is(err, zk.ErrNodeExists):
		return time.Time{}, conn.Foreign(path)
	case err != nil:
		return time.Time{}, err
	}
	return time.UnixMilli(results[1].Stat.Mtime), nil
}
