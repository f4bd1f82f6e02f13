package audit

import (
	"bufio"
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"

	"github.com/go-json-experiment/json"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/writ/writ/internal/ledger"
	"github.com/writ/writ/internal/rawjson"
	"github.com/writ/writ/internal/store"
)

// A bundle is JSON Lines: a header with a checkpoint; for each run its events as
// stored, then a proof; and last a signature over all of that. A frame is any
// line that is not an event.
type frame struct {
	Bundle     int    `json:"writ_bundle,omitzero"`
	Checkpoint string `json:"checkpoint,omitzero"`
	// Files holds the SHA-256 of each file that lies beside the bundle.
	Files     map[string]string `json:"files,omitempty"`
	Proof     *Proof            `json:"proof,omitzero"`
	Signature string            `json:"signature,omitzero"`
}

const bundleFormat = 1

// Export writes runs as a bundle that verifies with only the public key. It holds
// no evidence. Its signature also covers the given files, by name and content.
func Export(ctx context.Context, s *store.Store, w io.Writer, runs []string, files map[string]string) error {
	// If the store cannot be written, the export ends at the last checkpoint.
	_ = s.Write(ctx, func(tx *store.Tx) error { tx.Sign(); return nil })
	r, err := newReading(s.Read(ctx), s.PublicKey())
	if err != nil {
		return err
	}
	sum, out := sha256.New(), bufio.NewWriter(w)
	write := func(line []byte) error {
		_, err := fmt.Fprintf(io.MultiWriter(out, sum), "%s\n", line)
		return err
	}
	header := frame{Bundle: bundleFormat, Checkpoint: string(r.note), Files: map[string]string{}}
	for name, content := range files {
		header.Files[name] = fileHash([]byte(content))
	}
	if err := write(rawjson.Marshal(header)); err != nil {
		return err
	}
	for _, run := range runs {
		proof, err := r.walk(run, func(e store.Entry) error {
			if e.Seq > r.checkpoint.Size() {
				return nil
			}
			return write(e.Line)
		})
		if err == nil {
			err = write(rawjson.Marshal(frame{Proof: &proof}))
		}
		if err != nil {
			return err
		}
	}
	signature, err := s.Signer().SignBundle(ledger.Hash(sum.Sum(nil)))
	if err != nil {
		return err
	}
	return errors.Join(write(rawjson.Marshal(frame{Signature: string(signature)})), out.Flush())
}

// fileHash ignores carriage returns, which a checkout or a mail program may add.
func fileHash(content []byte) string {
	return fmt.Sprintf("%x", sha256.Sum256(bytes.ReplaceAll(content, []byte("\r\n"), []byte("\n"))))
}

// checkFiles checks those of a bundle's files that are there. A bundle may travel without them.
func checkFiles(beside fs.FS, hashes map[string]string) error {
	for name, hash := range hashes {
		if content, err := fs.ReadFile(beside, name); !errors.Is(err, fs.ErrNotExist) && (err != nil || fileHash(content) != hash) {
			return fmt.Errorf("%s is not the file that was signed with the bundle", name)
		}
	}
	return nil
}

// VerifyBundle checks an export and the files beside it, and returns the receipt of each run in it.
func VerifyBundle(bundle io.Reader, beside fs.FS, key ledger.PublicKey) ([]*Receipt, error) {
	lines := bufio.NewScanner(transform.NewReader(bundle, unicode.BOMOverride(transform.Nop)))
	lines.Buffer(nil, rawjson.MaxSize)
	var (
		checkpoint ledger.Checkpoint
		chain      ledger.Chain
		receipts   []*Receipt
		signed     bool
		sum, next  = sha256.New(), newBuilder()
	)
	for n := 1; lines.Scan(); n++ {
		line := lines.Bytes()
		var f frame
		err := json.Unmarshal(line, &f)
		switch {
		case len(line) == 0 && signed:
			continue
		case n == 1 && (err != nil || f.Bundle != bundleFormat):
			return nil, errors.New("this is not a bundle from `writ audit export`, or it is from a newer writ")
		case n == 1:
			if checkpoint, err = key.Open([]byte(f.Checkpoint)); err == nil {
				err = checkFiles(beside, f.Files)
			}
		case signed:
			err = errors.New("lines were added after the bundle's signature")
		case f.Signature != "":
			signed, err = true, key.CheckBundle([]byte(f.Signature), ledger.Hash(sum.Sum(nil)))
		case f.Proof != nil:
			err = chain.Check(checkpoint, f.Proof.Hashes)
			next.Verified = true
			receipts, chain, next = append(receipts, next.Receipt), ledger.Chain{}, newBuilder()
		default:
			if err = chain.Add(line); err == nil {
				e, _ := ledger.Parse(line) // a line that is no event fails its proof
				err = next.add(store.Entry{Event: e})
			}
		}
		if err != nil {
			return nil, err
		}
		fmt.Fprintf(sum, "%s\n", line)
	}
	if lines.Err() == nil && !signed {
		return nil, errors.New("the bundle was cut short: it has no signature at its end")
	}
	return receipts, lines.Err()
}
