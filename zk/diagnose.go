package zk

import (
	"context"
	"errors"
	"io"
	"regexp"
	"slices"
	"time"

	"github.com/go-zookeeper/zk"

	"github.com/locks/locks/internal/doctor"
	"github.com/locks/locks/zk/internal/conn"
)

// Diagnose is the report of "sqllock doctor". It leaves no node behind.
func (b *backend) Diagnose(ctx context.Context) []doctor.Finding {
	report, err := withSession(ctx, b, func(_ context.Context, s session) ([]doctor.Finding, error) {
		return []doctor.Finding{s.diagnoseEnsemble(), s.diagnoseAccess()}, nil
	})
	if err != nil {
		return []doctor.Finding{doctor.New(doctor.Fail, "connection", "%v", err)}
	}
	var servers []doctor.Finding
	for _, server := range b.config.Servers {
		servers = append(servers, b.diagnoseServer(ctx, server))
	}
	return slices.Concat(servers, report, []doctor.Finding{b.diagnoseLeases(ctx)})
}

var statusPattern = regexp.MustCompile(`(?s)version: (\d+\.\d+\.\d+).*Mode: ([\w-]+)`)

// diagnoseServer uses "srvr", the one command that servers allow by default.
func (b *backend) diagnoseServer(ctx context.Context, server string) doctor.Finding {
	ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	c, err := b.config.Dial(ctx, "tcp", server)
	if err != nil {
		return doctor.New(doctor.Warn, "version", "%s cannot be reached: %v", server, err)
	}
	defer func() { _ = c.Close() }()
	defer context.AfterFunc(ctx, func() { _ = c.Close() })()
	_, _ = io.WriteString(c, "srvr")                 // a failure shows as no answer
	answer, _ := io.ReadAll(io.LimitReader(c, 4096)) // what arrived before an error counts
	status := statusPattern.FindSubmatch(answer)
	if status == nil {
		return doctor.New(doctor.Warn, "version", "%s does not tell its state; check that it is part of a quorum", server)
	}
	return doctor.New(doctor.OK, "version", "%s is ZooKeeper %s (%s)", server, status[1], status[2])
}

func (s session) diagnoseEnsemble() doctor.Finding {
	voters, err := s.Voters()
	switch {
	case err != nil:
		return doctor.New(doctor.Warn, "ensemble", "its members cannot be read: %v", err)
	case voters < 3:
		return doctor.New(doctor.Warn, "ensemble", "locks stop when one server does; run three or five")
	case len(s.config.Servers) == 1:
		return doctor.New(doctor.Warn, "ensemble", "it has %d voting servers, and one address is given; list them all, unless that address leads to each", voters)
	}
	return doctor.New(doctor.OK, "ensemble", "%d voting servers, of which %d may fail", voters, (voters-1)/2)
}

func (s session) diagnoseAccess() doctor.Finding {
	_, err := s.clock()
	var acl []zk.ACL
	if err == nil {
		acl, _, err = s.Client.GetACL(s.locks)
	}
	switch {
	case errors.Is(err, zk.ErrNoNode):
		return doctor.New(doctor.OK, "privileges", "%q does not exist yet; the first lock needs the right to create it", s.locks)
	case err != nil:
		return doctor.New(doctor.Fail, "privileges", "%v", s.Explain(err))
	case slices.ContainsFunc(acl, func(a zk.ACL) bool { return a.Scheme == "world" && a.Perms != zk.PermRead }):
		return doctor.New(doctor.Warn, "privileges", "any client of the ensemble can change %q; restrict the ACLs of the root and what is under it, or use a new root with a user and password", s.locks)
	}
	return doctor.New(doctor.OK, "privileges", "%q is writable, and closed to anonymous clients", s.locks)
}

// diagnoseLeases asks for the shortest and the longest lease that a Locker takes.
func (b *backend) diagnoseLeases(ctx context.Context) doctor.Finding {
	var granted []time.Duration
	for _, lease := range []time.Duration{conn.MinLease, 24 * time.Hour} {
		s, err := b.pool.Lease(ctx, lease, 0)
		if err != nil {
			return doctor.New(doctor.Fail, "lease", "%v", err)
		}
		granted = append(granted, s.Lease())
		s.GiveBack()
	}
	return doctor.New(doctor.OK, "lease", "from %v to %v; one outside that range is raised or lowered", granted[0], granted[1])
}
