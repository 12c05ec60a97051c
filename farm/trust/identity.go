package trust

import (
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"sync"

	"github.com/micro-cloud-node/mcn/mcn/atomicfile"
)

const (
	identityFile   = "identity.json"
	identityFormat = 1
)

// Farm is what every member knows and the ledger does not hold.
type Farm struct {
	ID string `json:"id"`
	// CA is the farm's certificate, in DER.
	CA        []byte `json:"ca"`
	GossipKey []byte `json:"gossipKey"`
	// DataKey encrypts the sealed kinds in the ledger.
	DataKey []byte `json:"dataKey"`
}

// Stage is how far an MCN is through its membership.
type Stage string

// The stages of a membership.
const (
	// StageFounding and StageJoining last until the local ledger lists the member.
	StageFounding Stage = "founding"
	StageJoining  Stage = "joining"
	StageMember   Stage = "member"
	StageRemoved  Stage = "removed"
)

// Identity is what makes a data folder one member of one farm. Certificates are in DER.
type Identity struct {
	Format   int    `json:"format"`
	Stage    Stage  `json:"stage"`
	Farm     Farm   `json:"farm"`
	MemberID string `json:"memberID"`

	Key                 *Key   `json:"key"`
	Certificate         []byte `json:"certificate"`
	OperatorKey         *Key   `json:"operatorKey"`
	OperatorCertificate []byte `json:"operatorCertificate"`
	// CAKey is kept only by the voters and the next two in line.
	CAKey *Key `json:"caKey,omitempty"`
}

// NewIdentity generates the keys of an MCN that has no farm yet.
func NewIdentity(stage Stage) (Identity, error) {
	key, err := NewKey()
	if err != nil {
		return Identity{}, err
	}
	operatorKey, err := NewKey()
	return Identity{Format: identityFormat, Stage: stage, Key: key, OperatorKey: operatorKey}, err
}

// Keyring is an MCN's identity, in memory and in its data folder.
type Keyring struct {
	path string

	mu       sync.Mutex
	identity Identity
	ca       *x509.Certificate
	serving  *tls.Certificate
}

// OpenKeyring reads the identity in a data folder. It returns nil when there is none.
func OpenKeyring(dataDir string) (*Keyring, error) {
	k := &Keyring{path: filepath.Join(dataDir, identityFile)}
	data, err := os.ReadFile(k.path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	var header struct{ Format int }
	if json.Unmarshal(data, &header) == nil && header.Format > identityFormat {
		return nil, fmt.Errorf("%s has format %d and this release reads up to %d: install the newer release again", k.path, header.Format, identityFormat)
	}
	var identity Identity
	if err = json.Unmarshal(data, &identity); err == nil {
		err = k.adopt(identity)
	}
	if err != nil {
		return nil, fmt.Errorf("%s is damaged: %w", k.path, err)
	}
	return k, nil
}

// CreateKeyring stores a new identity in a data folder.
func CreateKeyring(dataDir string, identity Identity) (*Keyring, error) {
	k := &Keyring{path: filepath.Join(dataDir, identityFile)}
	return k, k.Update(func(i *Identity) { *i = identity })
}

func (k *Keyring) adopt(identity Identity) error {
	if identity.Key == nil || identity.OperatorKey == nil {
		return errors.New("a key is missing")
	}
	ca, err := x509.ParseCertificate(identity.Farm.CA)
	if err != nil {
		return fmt.Errorf("read the CA: %w", err)
	}
	leaf, err := x509.ParseCertificate(identity.Certificate)
	if err != nil {
		return fmt.Errorf("read the member's certificate: %w", err)
	}
	k.identity, k.ca = identity, ca
	// The chain includes the CA, for a joiner to compare with the hash in its token.
	k.serving = &tls.Certificate{Certificate: [][]byte{leaf.Raw, ca.Raw}, PrivateKey: identity.Key.PrivateKey, Leaf: leaf}
	return nil
}

// Update changes the identity, on disk first.
func (k *Keyring) Update(change func(*Identity)) error {
	k.mu.Lock()
	defer k.mu.Unlock()
	identity := k.identity
	change(&identity)
	var next Keyring
	if err := next.adopt(identity); err != nil {
		return err
	}
	data, err := json.MarshalIndent(identity, "", "  ")
	if err != nil {
		return err
	}
	if err := atomicfile.Write(k.path, data, 0o600); err != nil {
		return err
	}
	k.identity, k.ca, k.serving = identity, next.ca, next.serving
	return nil
}

// Identity returns the present identity.
func (k *Keyring) Identity() Identity {
	k.mu.Lock()
	defer k.mu.Unlock()
	return k.identity
}

// Certificate returns the member's present certificate and key.
func (k *Keyring) Certificate() *tls.Certificate {
	k.mu.Lock()
	defer k.mu.Unlock()
	return k.serving
}

// Roots returns a pool that holds the farm's CA alone.
func (k *Keyring) Roots() *x509.CertPool {
	k.mu.Lock()
	defer k.mu.Unlock()
	pool := x509.NewCertPool()
	pool.AddCert(k.ca)
	return pool
}

// Authority returns the farm's CA, on an MCN that holds its key.
func (k *Keyring) Authority() (*Authority, error) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.identity.CAKey == nil {
		return nil, errors.New("this MCN does not hold the CA's key")
	}
	return &Authority{Certificate: k.ca, Key: k.identity.CAKey}, nil
}

// ServerTLS serves the member's certificate, and verifies a client's if it sends one.
func (k *Keyring) ServerTLS() *tls.Config {
	return &tls.Config{
		MinVersion:     tls.VersionTLS12,
		GetCertificate: func(*tls.ClientHelloInfo) (*tls.Certificate, error) { return k.Certificate(), nil },
		ClientAuth:     tls.VerifyClientCertIfGiven,
		ClientCAs:      k.Roots(),
	}
}
