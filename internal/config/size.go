package config

import (
	"errors"
	"strconv"
	"strings"

	"github.com/writ/writ/internal/sandbox"
)

// A Size is a number of bytes, written with a unit: 512MiB, 2GB.
type Size int64

// UnmarshalText reads a size.
func (s *Size) UnmarshalText(text []byte) error {
	unit := strings.TrimLeft(string(text), "0123456789")
	n, err := strconv.ParseInt(strings.TrimSuffix(string(text), unit), 10, 64)
	factor := map[string]int64{"b": 1, "kb": 1e3, "mb": 1e6, "gb": 1e9, "tb": 1e12, "kib": 1 << 10, "mib": 1 << 20, "gib": 1 << 30, "tib": 1 << 40,
		"k": 1 << 10, "m": 1 << 20, "g": 1 << 30, "ki": 1 << 10, "mi": 1 << 20, "gi": 1 << 30}[strings.ToLower(strings.TrimSpace(unit))]
	if err != nil || factor == 0 || n == 0 || n > 1<<60/factor {
		return errors.New("expected a whole number above zero with a unit, such as 512MiB or 2GB")
	}
	*s = Size(n * factor)
	return nil
}

// MarshalText writes the size.
func (s Size) MarshalText() ([]byte, error) { return []byte(sandbox.FormatSize(int64(s))), nil }
