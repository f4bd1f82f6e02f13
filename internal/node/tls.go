package node

import (
	"crypto/tls"
	"log/slog"
	"net"
	"sync"
	"time"
)

// certificateLifetime is how soon a renewed certificate takes effect.
const certificateLifetime = 5 * time.Second

// A Certificate is a TLS key pair that follows its files, so that a renewal needs no restart.
type Certificate struct {
	certFile, keyFile string

	mu     sync.Mutex // guards the rest
	pair   *tls.Certificate
	readAt time.Time
}

// LoadCertificate reads a certificate chain and its key from PEM files.
func LoadCertificate(certFile, keyFile string) (*Certificate, error) {
	pair, err := tls.LoadX509KeyPair(certFile, keyFile)
	if err != nil {
		return nil, err
	}
	return &Certificate{certFile: certFile, keyFile: keyFile, pair: &pair, readAt: time.Now()}, nil
}

func (c *Certificate) current() *tls.Certificate {
	c.mu.Lock()
	defer c.mu.Unlock()
	if time.Since(c.readAt) > certificateLifetime {
		c.readAt = time.Now()
		if pair, err := tls.LoadX509KeyPair(c.certFile, c.keyFile); err == nil {
			c.pair = &pair
		} else { // a renewal writes one file and then the other
			slog.Warn("the TLS certificate could not be read again, so the last one stays in use", "error", err)
		}
	}
	return c.pair
}

func (c *Certificate) covers(name string) bool { return c.current().Leaf.VerifyHostname(name) == nil }

// wrap returns a listener that speaks TLS, or l itself if there is no certificate.
// It offers only HTTP/1.1: the proxy's tunnels take over their connections, and the doorman counts them.
func (c *Certificate) wrap(l net.Listener) net.Listener {
	if c == nil {
		return l
	}
	return tls.NewListener(l, &tls.Config{MinVersion: tls.VersionTLS12, NextProtos: []string{"http/1.1"},
		GetCertificate: func(*tls.ClientHelloInfo) (*tls.Certificate, error) { return c.current(), nil }})
}
