// Command release builds the archives for Linux and macOS, on amd64 and arm64, with their checksums.
// Run it from the repository's root:
//
//	go run ./release v1.2.3
package main

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"crypto/sha256"
	"errors"
	"flag"
	"fmt"
	"io/fs"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
)

// contents is what goes beside the binary. The examples need Go and the source, so they stay out.
var contents = []string{"LICENSE", "README.md", "CHANGELOG.md", "writ.schema.json", "docs"}

func main() {
	log.SetFlags(0)
	out := flag.String("o", "dist", "the folder to write to")
	platforms := flag.String("platforms", "linux/amd64,linux/arm64,darwin/amd64,darwin/arm64", "the platforms to build for")
	if flag.Parse(); flag.NArg() != 1 || strings.ContainsAny(flag.Arg(0), " /'\"") {
		log.Fatal("usage: go run ./release [-o FOLDER] [-platforms OS/ARCH,…] VERSION")
	}
	if err := release(*out, flag.Arg(0), strings.Split(*platforms, ",")); err != nil {
		log.Fatal("release: ", err)
	}
}

func release(out, version string, platforms []string) error {
	if err := os.MkdirAll(out, 0o755); err != nil {
		return err
	}
	var sums bytes.Buffer
	for _, platform := range platforms {
		goos, goarch, _ := strings.Cut(platform, "/")
		name := fmt.Sprintf("writ_%s_%s_%s", version, goos, goarch)
		binary, err := build(version, goos, goarch)
		if err != nil {
			return fmt.Errorf("building for %s: %w", platform, err)
		}
		archive, err := pack(name, binary)
		if err == nil {
			err = os.WriteFile(filepath.Join(out, name+".tar.gz"), archive, 0o644)
		}
		if err != nil {
			return err
		}
		fmt.Fprintf(&sums, "%x  %s.tar.gz\n", sha256.Sum256(archive), name)
		log.Print(filepath.Join(out, name+".tar.gz"))
	}
	return os.WriteFile(filepath.Join(out, "SHA256SUMS"), sums.Bytes(), 0o644)
}

func build(version, goos, goarch string) ([]byte, error) {
	dir, err := os.MkdirTemp("", "writ-release-")
	if err != nil {
		return nil, err
	}
	defer os.RemoveAll(dir)
	cmd := exec.Command("go", "build", "-trimpath", "-o", filepath.Join(dir, "writ"),
		"-ldflags", "-s -w -X github.com/writ/writ/internal/cli.version="+version, ".")
	cmd.Env, cmd.Stderr = append(os.Environ(), "CGO_ENABLED=0", "GOOS="+goos, "GOARCH="+goarch), os.Stderr
	if err := cmd.Run(); err != nil {
		return nil, err
	}
	return os.ReadFile(filepath.Join(dir, "writ"))
}

// pack gives files no time or owner, so that the same source makes the same archive.
func pack(folder string, binary []byte) ([]byte, error) {
	var archive bytes.Buffer
	compressed := gzip.NewWriter(&archive)
	files := tar.NewWriter(compressed)
	add := func(name string, mode int64, data []byte) error {
		err := files.WriteHeader(&tar.Header{Name: folder + "/" + name, Mode: mode, Size: int64(len(data))})
		if err == nil {
			_, err = files.Write(data)
		}
		return err
	}
	err := add("writ", 0o755, binary)
	for _, root := range contents {
		err = errors.Join(err, filepath.WalkDir(root, func(name string, entry fs.DirEntry, err error) error {
			if err != nil || entry.IsDir() {
				return err
			}
			data, err := os.ReadFile(name)
			return errors.Join(err, add(name, 0o644, data))
		}))
	}
	err = errors.Join(err, files.Close(), compressed.Close())
	return archive.Bytes(), err
}
