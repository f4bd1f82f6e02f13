package ledger

import (
	"crypto/sha256"
	"math/bits"
	"slices"

	"golang.org/x/mod/sumdb/tlog"
)

// A Hash is a leaf or node of the tree.
type Hash = tlog.Hash

// LeafHash is the RFC 6962 hash of one line.
func LeafHash(line []byte) Hash { return tlog.RecordHash(line) }

// A Tree is the right edge of an RFC 6962 tree: all that is needed to go on
// appending, and to compute the root. The event with seq n is leaf n-1.
type Tree struct {
	Size int64
	// Edge holds the roots of the complete subtrees, largest first.
	Edge []Hash
}

// Clone returns a tree that shares nothing with t.
func (t Tree) Clone() Tree { return Tree{t.Size, slices.Clone(t.Edge)} }

// Append adds a leaf. If completed is not nil, it is told of each inner node
// that the leaf completes: the n-th of its level, where leaves are level 0.
func (t *Tree) Append(leaf Hash, completed func(level int, n int64, h Hash)) {
	merges := bits.TrailingZeros64(^uint64(t.Size))
	for level := 1; level <= merges; level++ {
		last := len(t.Edge) - 1
		leaf, t.Edge = tlog.NodeHash(t.Edge[last], leaf), t.Edge[:last]
		if completed != nil {
			completed(level, t.Size>>level, leaf)
		}
	}
	t.Edge = append(t.Edge, leaf)
	t.Size++
}

// Root returns the tree's head hash.
func (t Tree) Root() Hash {
	if len(t.Edge) == 0 {
		return sha256.Sum256(nil)
	}
	root := t.Edge[len(t.Edge)-1]
	for _, left := range slices.Backward(t.Edge[:len(t.Edge)-1]) {
		root = tlog.NodeHash(left, root)
	}
	return root
}
