package ledger

import (
	"bytes"
	"crypto/sha256"
	"errors"
	"fmt"
	"strconv"
	"strings"

	"golang.org/x/mod/sumdb/note"
	"golang.org/x/mod/sumdb/tlog"

	"github.com/writ/writ/internal/secret"
)

// A Signer signs checkpoints for one store.
type Signer struct {
	signer note.Signer
	public PublicKey
}

// NewSigner derives the store's Ed25519 key. Its name is the ledger's origin line.
func NewSigner(key *secret.Key) (*Signer, error) {
	origin := fmt.Sprintf("writ/%x", sha256.Sum256(key.Derive("origin")))[:len("writ/")+16]
	private, public, err := note.GenerateKey(bytes.NewReader(key.Derive("checkpoints")), origin)
	if err != nil {
		return nil, err
	}
	s := new(Signer)
	if s.signer, err = note.NewSigner(private); err != nil {
		return nil, err
	}
	s.public, err = ParsePublicKey(public)
	return s, err
}

// PublicKey returns the key that verifies what s signs.
func (s *Signer) PublicKey() PublicKey { return s.public }

// Sign returns a checkpoint of t in the C2SP signed-note format.
func (s *Signer) Sign(t Tree) ([]byte, error) {
	text := fmt.Sprintf("%s\n%d\n%s\n", s.signer.Name(), t.Size, t.Root())
	return note.Sign(&note.Note{Text: text}, s.signer)
}

// A PublicKey verifies one ledger's checkpoints.
type PublicKey struct {
	text     string
	verifier note.Verifier
}

// ParsePublicKey reads a key as `writ audit key` prints it.
func ParsePublicKey(text string) (PublicKey, error) {
	text = strings.TrimSpace(text)
	v, err := note.NewVerifier(text)
	if err != nil {
		return PublicKey{}, fmt.Errorf("not a public key as `writ audit key` prints it: %w", err)
	}
	return PublicKey{text, v}, nil
}

func (k PublicKey) String() string { return k.text }

// A Checkpoint is a tree head whose signature was verified. Only [PublicKey.Open] makes one.
type Checkpoint struct {
	size int64
	root Hash
}

// Size returns how many events the checkpoint covers.
func (c Checkpoint) Size() int64 { return c.size }

// Open verifies a signed checkpoint.
func (k PublicKey) Open(signed []byte) (Checkpoint, error) {
	n, err := note.Open(signed, note.VerifierList(k.verifier))
	if err != nil {
		return Checkpoint{}, fmt.Errorf("not a checkpoint signed by %s: %w", k.verifier.Name(), err)
	}
	lines := strings.Split(n.Text, "\n")
	if len(lines) < 4 || lines[0] != k.verifier.Name() {
		return Checkpoint{}, errors.New("the signed note is not a checkpoint of this ledger")
	}
	size, sizeErr := strconv.ParseUint(lines[1], 10, 63)
	root, rootErr := tlog.ParseHash(lines[2])
	if err := errors.Join(sizeErr, rootErr); err != nil {
		return Checkpoint{}, fmt.Errorf("malformed checkpoint: %w", err)
	}
	return Checkpoint{int64(size), root}, nil
}

// bundleNote starts with a line that no origin can be, so that it cannot pass for a checkpoint.
func bundleNote(content Hash) string { return "writ bundle\n" + content.String() + "\n" }

// SignBundle signs the hash of an export, so that nothing can be left out of it afterwards.
func (s *Signer) SignBundle(content Hash) ([]byte, error) {
	return note.Sign(&note.Note{Text: bundleNote(content)}, s.signer)
}

// CheckBundle verifies what [Signer.SignBundle] returned.
func (k PublicKey) CheckBundle(signed []byte, content Hash) error {
	n, err := note.Open(signed, note.VerifierList(k.verifier))
	if err != nil || n.Text != bundleNote(content) {
		return errors.New("the bundle is not as it was exported: lines were added, removed or changed")
	}
	return nil
}

// SplitCheckpoints cuts a file of checkpoints, one after another, into its notes.
// Text that is none comes back as one, so that it fails to open.
func SplitCheckpoints(text string) []string {
	var notes []string
	var current strings.Builder
	for line := range strings.Lines(strings.TrimSpace(text) + "\n") {
		if current.Len() > 0 || strings.TrimSpace(line) != "" {
			current.WriteString(line)
		}
		if strings.HasPrefix(line, "— ") {
			notes = append(notes, current.String())
			current.Reset()
		}
	}
	if current.Len() > 0 || len(notes) == 0 {
		notes = append(notes, current.String())
	}
	return notes
}
