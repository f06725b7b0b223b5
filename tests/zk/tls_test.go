package zk_test

import (
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"math/big"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/locks/locks/sqllock"
	"github.com/locks/locks/tests/internal/servers"
	"github.com/locks/locks/zk"
)

// special is a server for the tests that need settings of their own: it has a
// TLS port, shows its watches, and looks for empty containers often.
type special struct {
	*servers.Server
	tlsPort string
	trust   *x509.CertPool
}

var startSpecial = sync.OnceValues(func() (*special, error) {
	port, err := servers.FreePort()
	if err != nil {
		return nil, err
	}
	sp := &special{tlsPort: port, trust: x509.NewCertPool()}
	sp.Server, err = servers.Launch(func(server *servers.Server) error {
		identity, err := selfSigned(sp.trust)
		if err != nil {
			return err
		}
		keyStore, err := server.Write("server.pem", identity)
		if err != nil {
			return err
		}
		if err := servers.ZooKeeperRecipe(
			"4lw.commands.whitelist=srvr,wchp", "serverCnxnFactory=org.apache.zookeeper.server.NettyServerCnxnFactory",
			"secureClientPortAddress=127.0.0.1", "secureClientPort="+port, "ssl.clientAuth=none", "ssl.keyStore.location="+keyStore,
		)(server); err != nil {
			return err
		}
		// Debian's zookeeper.jar does not name every part of Netty that TLS needs.
		classPath := &server.Command[slices.Index(server.Command, "-cp")+1]
		for _, part := range []string{"codec", "resolver", "transport-native-unix-common"} {
			*classPath += ":/usr/share/java/netty-" + part + ".jar"
		}
		server.Command = slices.Insert(server.Command, 1, "-Dznode.container.checkIntervalMs=200")
		// The server opens its TLS port after the plain one has begun to answer.
		plainReady := server.Ready
		server.Ready = func(ctx context.Context) error {
			if err := plainReady(ctx); err != nil {
				return err
			}
			conn, err := (&tls.Dialer{Config: &tls.Config{RootCAs: sp.trust}}).DialContext(ctx, "tcp", "localhost:"+port)
			if err == nil {
				_ = conn.Close()
			}
			return err
		}
		return nil
	})
	return sp, err
})

func private(t *testing.T) *special {
	t.Helper()
	sp, err := startSpecial()
	servers.Need(t, err)
	return sp
}

// selfSigned returns a key and a certificate for localhost, and adds that to trust.
func selfSigned(trust *x509.CertPool) (string, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return "", err
	}
	template := &x509.Certificate{
		SerialNumber: big.NewInt(1), Subject: pkix.Name{CommonName: "localhost"}, DNSNames: []string{"localhost"},
		NotBefore: time.Now().Add(-time.Hour), NotAfter: time.Now().Add(24 * time.Hour),
	}
	cert, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	if err != nil {
		return "", err
	}
	certPEM := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: cert})
	trust.AppendCertsFromPEM(certPEM)
	secret, err := x509.MarshalPKCS8PrivateKey(key)
	return string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: secret})) + string(certPEM), err
}

func TestTLS(t *testing.T) {
	t.Parallel()
	server := private(t)
	s := siteAt(t, server.Addr)
	// The certificate has no IP address, so the dialer must be given the name.
	secure := "localhost:" + server.tlsPort
	trusting := func(roots *x509.CertPool) zk.Option {
		return zk.WithDialer((&tls.Dialer{Config: &tls.Config{RootCAs: roots}}).DialContext)
	}
	lock := s.take(s.lockerVia(secure, trusting(server.trust), ann), "job", sqllock.WithLease(3*time.Second))
	s.keeps(lock, ann)

	_, err := s.lockerVia(secure, trusting(x509.NewCertPool())).TryAcquire(s.ctx, "job")
	s.broken(err, "certificate")
	_, err = s.lockerVia(secure).TryAcquire(s.ctx, "job")
	s.broken(err, "expects TLS")
}
