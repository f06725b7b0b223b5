package conn

import (
	"errors"
	"path"
	"slices"
	"strings"

	"github.com/go-zookeeper/zk"
)

// rootACL is the ACL for new nodes, as of one state of the root.
type rootACL struct {
	acl     []zk.ACL
	created int64
	version int32
}

// ACL returns that of a new node. ZooKeeper itself passes nothing on from a
// node to its children.
func (s *Session) ACL() ([]zk.ACL, error) {
	if known := s.acl.Load(); known != nil {
		return known.acl, nil
	}
	config := s.pool.config
	acl, stat, err := s.Client.GetACL(config.Root)
	if err == nil {
		acl = config.inherit(acl)
		s.acl.Store(&rootACL{acl, stat.Czxid, stat.Aversion})
		return acl, nil
	}
	// A new root is the user's own or, with no user, as closed as what is above it.
	for above := config.Root; errors.Is(err, zk.ErrNoNode) && config.Credentials == nil && above != "/"; {
		above = path.Dir(above)
		if acl, _, err = s.Client.GetACL(above); err == nil && !grants(acl, "anyone", zk.PermCreate) {
			return acl, nil
		}
	}
	if err != nil && !errors.Is(err, zk.ErrNoNode) {
		return nil, err
	}
	return config.ACL, nil
}

// needed is the rights that the driver uses.
const needed = zk.PermAll &^ zk.PermAdmin

func grants(acl []zk.ACL, id string, perms int32) bool {
	return slices.ContainsFunc(acl, func(a zk.ACL) bool { return a.ID == id && a.Perms&perms == perms })
}

// inherit returns the root's ACL, but keeps a digest user's nodes closed to the
// world and open to that user.
func (c Config) inherit(root []zk.ACL) []zk.ACL {
	if c.Credentials == nil {
		return root
	}
	if grants(root, "anyone", needed) {
		return c.ACL
	}
	// A client without the admin right sees an x in place of each digest. It can
	// restore only its own, so other digest users are shut out of its nodes.
	own := c.ACL[0]
	user, _, _ := strings.Cut(own.ID, ":")
	for i, entry := range root {
		if entry.ID == user+":x" {
			root[i].ID = own.ID
		}
	}
	if !grants(root, own.ID, needed) {
		return append(root, own)
	}
	return root
}

// noteRoot forgets the ACL if the root's has changed.
func (s *Session) noteRoot(stat *zk.Stat) {
	if known := s.acl.Load(); known != nil && stat != nil && (stat.Czxid != known.created || stat.Aversion != known.version) {
		s.acl.Store(nil)
	}
}
