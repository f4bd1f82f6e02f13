package secret

import (
	"bytes"
	"crypto/aes"
	"crypto/cipher"
	"crypto/hkdf"
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"encoding/pem"
	"errors"
	"fmt"
	"hash"
	"io/fs"
	"os"
	"path/filepath"
	"sync"
)

const keyBlock = "WRIT STORE KEY"

// A Key is a store's one secret. Signing, digests, tokens and encryption each
// use their own key derived from it.
type Key struct {
	seed Secret
	aead cipher.AEAD
}

// ReadKey reads a key file.
func ReadKey(path string) (*Key, error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	block, _ := pem.Decode(data)
	if block == nil || block.Type != keyBlock || len(block.Bytes) != sha256.Size {
		return nil, fmt.Errorf("%s is not a writ key file; restore it from a backup, or name the right one with --key", path)
	}
	k := &Key{seed: New(string(block.Bytes))}
	sealer, err := aes.NewCipher(k.Derive("seal"))
	if err != nil {
		return nil, err
	}
	k.aead, err = cipher.NewGCMWithRandomNonce(sealer)
	return k, err
}

// CreateKey makes a key file, unless one is there, and reads it. Processes that
// race here all end with the same, whole key.
func CreateKey(path string) (*Key, error) {
	seed := make([]byte, sha256.Size)
	rand.Read(seed)
	if err := Place(path, pem.EncodeToMemory(&pem.Block{Type: keyBlock, Bytes: seed})); err != nil {
		return nil, err
	}
	return ReadKey(path)
}

// CopyKey copies a key file. It never replaces another key.
func CopyKey(from, to string) error {
	key, err := os.ReadFile(from)
	if err == nil {
		err = Place(to, key)
	}
	if placed, _ := os.ReadFile(to); err == nil && !bytes.Equal(placed, key) {
		return fmt.Errorf("%s is another store's key; give a new state folder", to)
	}
	return err
}

// Place writes a file that only its owner can read, durably, unless one is there.
func Place(path string, content []byte) error {
	tmp, err := os.CreateTemp(filepath.Dir(path), ".key-*")
	if err != nil {
		return fmt.Errorf("creating %s: %w", path, err)
	}
	defer os.Remove(tmp.Name())
	_, err = tmp.Write(content)
	if err := errors.Join(err, tmp.Sync(), tmp.Close()); err != nil {
		return err
	}
	if err := os.Link(tmp.Name(), path); err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	// A ledger whose key was lost in a crash could never be written again.
	dir, err := os.Open(filepath.Dir(path))
	if err != nil {
		return err
	}
	return errors.Join(dir.Sync(), dir.Close())
}

// Derive returns 32 bytes that serve one purpose only.
func (k *Key) Derive(purpose string) []byte {
	b, err := hkdf.Key(sha256.New, []byte(k.seed.Reveal()), nil, "writ "+purpose, sha256.Size)
	if err != nil {
		panic(err) // only for lengths that HKDF cannot give
	}
	return b
}

// Digester returns a function that gives a keyed digest: the first 128 bits of
// an HMAC-SHA256, in hex. Without the key, a short input cannot be guessed from it.
func (k *Key) Digester(purpose string) func(data []byte) string {
	key := k.Derive(purpose)
	macs := sync.Pool{New: func() any { return hmac.New(sha256.New, key) }}
	return func(data []byte) string {
		mac := macs.Get().(hash.Hash)
		defer macs.Put(mac)
		mac.Reset()
		mac.Write(data)
		return hex.EncodeToString(mac.Sum(nil)[:16])
	}
}

// Seal encrypts data so that it opens only with this key and the same context.
func (k *Key) Seal(context string, data []byte) []byte {
	return k.aead.Seal(nil, nil, data, []byte(context))
}

// Open undoes [Key.Seal].
func (k *Key) Open(context string, sealed []byte) ([]byte, error) {
	data, err := k.aead.Open(nil, nil, sealed, []byte(context))
	if err != nil {
		return nil, fmt.Errorf("the stored data of %s was changed or erased: %w", context, err)
	}
	return data, nil
}
