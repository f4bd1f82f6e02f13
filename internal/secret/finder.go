package secret

import (
	"bytes"
	"encoding/binary"
)

// A finder looks at one gram, of eight bytes, in each stride of a text. Every
// occurrence of a needle has such a look start in the last stride of the needle's
// grams, so those are indexed. It is the end, since one issuer's tokens all start alike.
const (
	gramSize = 8
	stride   = 15
	// indexable is the shortest needle with a whole stride of grams. A token of 128 bits is no shorter.
	indexable = gramSize + stride - 1
	sieveBits = 20
)

// A finder finds many needles in a text, at a cost that hardly grows with their number.
// Adding one costs the same however many there are. The zero finder has none.
type finder struct {
	// short needles are each searched for by themselves. They come from the config, and are few.
	short [][]byte
	grams map[uint64][]anchor
	// sieve has a bit set for each of the grams, which spares most looks the map.
	sieve *[1 << sieveBits / 64]uint64
}

// An anchor is where a needle has a gram.
type anchor struct {
	needle []byte
	offset int
}

// A span is a part of a text.
type span struct{ start, end int }

func sieveBit(gram uint64) (word, mask uint64) {
	const spread = 0x9e3779b97f4a7c15 // 2⁶⁴ over the golden ratio
	bit := gram * spread >> (64 - sieveBits)
	return bit / 64, 1 << (bit % 64)
}

func (f *finder) add(needle []byte) {
	if len(needle) < indexable {
		f.short = append(f.short, needle)
		return
	}
	if f.grams == nil {
		f.grams, f.sieve = map[uint64][]anchor{}, new([1 << sieveBits / 64]uint64)
	}
	for offset := len(needle) - indexable; offset+gramSize <= len(needle); offset++ {
		gram := binary.LittleEndian.Uint64(needle[offset:])
		f.grams[gram] = append(f.grams[gram], anchor{needle, offset})
		word, mask := sieveBit(gram)
		f.sieve[word] |= mask
	}
}

func (f *finder) empty() bool { return len(f.short)+len(f.grams) == 0 }

// find returns where the needles are, in no order. Spans may overlap.
func (f *finder) find(text []byte) (found []span) {
	for _, needle := range f.short {
		for at := 0; ; at++ {
			next := bytes.Index(text[at:], needle)
			if next < 0 {
				break
			}
			at += next
			found = append(found, span{at, at + len(needle)})
		}
	}
	if f.sieve == nil {
		return found
	}
	for at := 0; at+gramSize <= len(text); at += stride {
		gram := binary.LittleEndian.Uint64(text[at:])
		if word, mask := sieveBit(gram); f.sieve[word]&mask == 0 {
			continue
		}
		for _, a := range f.grams[gram] {
			if start := at - a.offset; start >= 0 && bytes.HasPrefix(text[start:], a.needle) {
				found = append(found, span{start, start + len(a.needle)})
			}
		}
	}
	return found
}
