package servers

import (
	"context"
	"fmt"
	"net/netip"
	"os/exec"
	"time"

	"github.com/moby/moby/api/types/container"
	"github.com/moby/moby/api/types/network"
	"github.com/testcontainers/testcontainers-go"
	"github.com/testcontainers/testcontainers-go/wait"
)

var images = map[Kind]struct {
	image, port, url string
	env              map[string]string
	command          []string
}{
	Postgres:  {"postgres:15", "5432/tcp", "postgres://postgres@%s/postgres?sslmode=disable", map[string]string{"POSTGRES_HOST_AUTH_METHOD": "trust"}, []string{"-N", "400"}},
	MySQL:     {"mysql:8.4", "3306/tcp", "mysql://root@%s/mysql", map[string]string{"MYSQL_ALLOW_EMPTY_PASSWORD": "1"}, []string{"--max-connections=400"}},
	MariaDB:   {"mariadb:10.11", "3306/tcp", "mysql://root@%s/mysql", map[string]string{"MARIADB_ALLOW_EMPTY_ROOT_PASSWORD": "1"}, []string{"--max-connections=400"}},
	Redis:     {"redis:7", "6379/tcp", "redis://%s/0", nil, durableRedis},
	ZooKeeper: {"zookeeper:3.8", "2181/tcp", "zk://%s/sqllock", map[string]string{"ZOO_TICK_TIME": "250", "ZOO_MAX_CLIENT_CNXNS": "0", "ZOO_CFG_EXTRA": "maxSessionTimeout=120000"}, nil},
}

// inContainer runs a server in Docker, or returns missing if it cannot.
func inContainer(kind Kind, missing error) (*Server, error) {
	ctx, cancel := context.WithTimeout(context.Background(), 5*time.Minute)
	defer cancel()
	spec, ok := images[kind]
	if !ok || exec.CommandContext(ctx, "docker", "info").Run() != nil {
		return nil, missing
	}
	c, err := testcontainers.Run(ctx, spec.image,
		testcontainers.WithEnv(spec.env), testcontainers.WithCmdArgs(spec.command...), testcontainers.WithExposedPorts(spec.port),
		testcontainers.WithHostConfigModifier(func(h *container.HostConfig) {
			h.PortBindings = network.PortMap{network.MustParsePort(spec.port): {{HostIP: netip.MustParseAddr("127.0.0.1")}}}
		}),
		testcontainers.WithWaitStrategy(wait.ForListeningPort(spec.port)))
	s := &Server{remove: func() { _ = testcontainers.TerminateContainer(c) }}
	track(s)
	if err != nil {
		return nil, err
	}
	s.Addr, err = c.PortEndpoint(ctx, spec.port, "")
	s.URL = fmt.Sprintf(spec.url, s.Addr)
	return s, err
}
