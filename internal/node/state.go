package node

import (
	"crypto/rand"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/writ/writ/internal/secret"
)

const (
	localTokenFile   = "api-token"
	localTokenPrefix = "writ_local_"
)

// LocalToken reads the token that opens the API of a node without identity.
// Only someone who can read the state folder, and so is the store's admin, has it.
func LocalToken(stateDir string) (secret.Secret, error) {
	path := filepath.Join(stateDir, localTokenFile)
	data, err := os.ReadFile(path)
	token := strings.TrimSpace(string(data))
	if err == nil && (!strings.HasPrefix(token, localTokenPrefix) || token == localTokenPrefix) {
		err = fmt.Errorf("%s is damaged; delete it, and `writ serve` makes another", path)
	}
	return secret.New(token), err
}

func createLocalToken(stateDir string) (secret.Secret, error) {
	if err := secret.Place(filepath.Join(stateDir, localTokenFile), []byte(localTokenPrefix+rand.Text()+"\n")); err != nil {
		return secret.Secret{}, err
	}
	return LocalToken(stateDir)
}

// StateRoot returns the folder that holds every config's default state folder.
func StateRoot() (string, error) {
	if base := os.Getenv("XDG_STATE_HOME"); filepath.IsAbs(base) {
		return filepath.Join(base, "writ"), nil
	}
	home, err := os.UserHomeDir()
	return filepath.Join(home, ".local", "state", "writ"), err
}
