package node

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"os"
	"path/filepath"
	"testing"
	"testing/synctest"
	"time"
)

// issue returns a certificate for a name, and its key, in PEM.
func issue(t *testing.T, name string) (cert, key []byte) {
	public, private, keyErr := ed25519.GenerateKey(nil)
	template := &x509.Certificate{DNSNames: []string{name}, NotAfter: time.Now().Add(time.Hour)}
	cert, certErr := x509.CreateCertificate(rand.Reader, template, template, public, private)
	key, err := x509.MarshalPKCS8PrivateKey(private)
	if err := errors.Join(keyErr, certErr, err); err != nil {
		t.Fatal(err)
	}
	return pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: cert}), pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key})
}

func TestACertificateFollowsItsFiles(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		certFile, keyFile := filepath.Join(t.TempDir(), "cert.pem"), filepath.Join(t.TempDir(), "key.pem")
		put := func(file string, content []byte) {
			if err := os.WriteFile(file, content, 0o600); err != nil {
				t.Fatal(err)
			}
			time.Sleep(2 * certificateLifetime)
		}
		cert, key := issue(t, "old.example.com")
		put(certFile, cert)
		put(keyFile, key)
		c, err := LoadCertificate(certFile, keyFile)
		if err != nil {
			t.Fatal(err)
		}
		cert, key = issue(t, "new.example.com")
		if put(certFile, cert); !c.covers("old.example.com") {
			t.Error("half a renewal took the old certificate away")
		}
		if put(keyFile, key); !c.covers("new.example.com") || c.covers("old.example.com") {
			t.Error("the renewed certificate is not in use")
		}
	})
}
