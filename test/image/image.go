// Package image builds small container images from this machine's programs,
// in the form that `docker save` writes, so that tests and the demo need no registry.
package image

import (
	"archive/tar"
	"bytes"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"os"
	"path"
	"runtime"
	"slices"
	"strings"

	"github.com/opencontainers/go-digest"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"
)

// Image is an image of one layer. It may be changed until it is saved.
type Image struct {
	Name   string
	Config ocispec.ImageConfig
	// Files are by absolute path. The folders that lead to them are added.
	Files map[string]File
}

// File is a regular file, or a symbolic link when Link is set.
type File struct {
	Content []byte
	Mode    int64
	Link    string
}

// New returns an image with no programs.
func New(name string, command ...string) *Image {
	return &Image{
		Name:   name,
		Config: ocispec.ImageConfig{Cmd: command, Env: []string{"PATH=/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"}},
		Files: map[string]File{
			"/etc/passwd": {Mode: 0o644, Content: []byte("root:x:0:0::/root:/bin/sh\nnobody:x:65534:65534::/:/bin/false\n")},
			"/etc/group":  {Mode: 0o644, Content: []byte("root:x:0:\nnogroup:x:65534:\n")},
		},
	}
}

// Save writes the image to a file that `mcnctl image import` takes.
func (i *Image) Save(file string) error {
	layer, err := pack(i.Files, "/tmp")
	if err != nil {
		return err
	}
	config, err := json.Marshal(ocispec.Image{
		Platform: ocispec.Platform{OS: "linux", Architecture: runtime.GOARCH},
		Config:   i.Config,
		RootFS:   ocispec.RootFS{Type: "layers", DiffIDs: []digest.Digest{digest.FromBytes(layer)}},
	})
	if err != nil {
		return err
	}
	layerName, configName := fmt.Sprintf("%x/layer.tar", sha256.Sum256(layer)), fmt.Sprintf("%x.json", sha256.Sum256(config))
	manifest, err := json.Marshal([]struct {
		Config           string
		RepoTags, Layers []string
	}{{configName, []string{i.Name}, []string{layerName}}})
	if err != nil {
		return err
	}
	archive, err := pack(map[string]File{
		"/" + layerName:  {Mode: 0o644, Content: layer},
		"/" + configName: {Mode: 0o644, Content: config},
		"/manifest.json": {Mode: 0o644, Content: manifest},
	})
	if err != nil {
		return err
	}
	return os.WriteFile(file, archive, 0o644)
}

// pack makes a tar archive of files, and of folders that anyone may write to. The same input gives the same bytes.
func pack(files map[string]File, scratchFolders ...string) ([]byte, error) {
	headers := map[string]*tar.Header{}
	for name, file := range files {
		headers[name] = &tar.Header{Typeflag: tar.TypeReg, Mode: file.Mode, Size: int64(len(file.Content))}
		if file.Link != "" {
			headers[name] = &tar.Header{Typeflag: tar.TypeSymlink, Mode: 0o777, Linkname: file.Link}
		}
		for dir := path.Dir(name); dir != "/" && dir != "."; dir = path.Dir(dir) {
			headers[dir] = &tar.Header{Typeflag: tar.TypeDir, Mode: 0o755}
		}
	}
	for _, dir := range scratchFolders {
		headers[dir] = &tar.Header{Typeflag: tar.TypeDir, Mode: 0o1777}
	}
	var archive bytes.Buffer
	writer := tar.NewWriter(&archive)
	for _, name := range slices.Sorted(maps.Keys(headers)) {
		headers[name].Name = strings.TrimPrefix(name, "/")
		err := writer.WriteHeader(headers[name])
		if _, writing := writer.Write(files[name].Content); err != nil || writing != nil {
			return nil, fmt.Errorf("pack %s: %w", name, errors.Join(err, writing))
		}
	}
	err := writer.Close()
	return archive.Bytes(), err
}
