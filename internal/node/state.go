package node

import (
	"os"
	"path/filepath"
)

// StateRoot returns the folder that holds every config's default state folder.
func StateRoot() (string, error) {
	if base := os.Getenv("XDG_STATE_HOME"); filepath.IsAbs(base) {
		return filepath.Join(base, "writ"), nil
	}
	home, err := os.UserHomeDir()
	return filepath.Join(home, ".local", "state", "writ"), err
}
