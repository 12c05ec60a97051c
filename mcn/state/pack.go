package state

import (
	"bytes"
	"sync"
	"unique"

	"github.com/klauspost/compress/zstd"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// worthPacking is the size below which compressing or sharing saves too little.
const worthPacking = 1 << 10

// The options are constants, so neither can fail.
var (
	compressor = sync.OnceValue(func() *zstd.Encoder {
		encoder, _ := zstd.NewWriter(nil, zstd.WithEncoderLevel(zstd.SpeedFastest), zstd.WithEncoderConcurrency(1),
			zstd.WithWindowSize(64<<10), zstd.WithLowerEncoderMem(true), zstd.WithAllLitEntropyCompression(true),
			zstd.WithEncoderCRC(false))
		return encoder
	})
	decompressor = sync.OnceValue(func() *zstd.Decoder {
		decoder, _ := zstd.NewReader(nil)
		return decoder
	})
)

// Packed is a stored value as memory holds it. It never reaches a disk or a peer.
type Packed struct {
	data       []byte
	compressed bool
}

// Pack compresses a value if that saves enough. Otherwise it keeps the value itself.
func Pack(value []byte) Packed {
	if len(value) >= worthPacking {
		if data := compressor().EncodeAll(value, nil); len(data) < len(value)-len(value)/8 {
			return Packed{bytes.Clone(data), true} // the copy has no spare capacity
		}
	}
	return Packed{data: value}
}

// scratch holds buffers for decompression, so that a list does not allocate one for each object.
// A buffer can be reused because a decoded object never points into it.
var scratch = sync.Pool{New: func() any { return new([]byte) }}

func (p Packed) decode(t *Type, revision uint64) (obj Object, err error) {
	err = p.Open(func(data []byte) error {
		obj, err = t.Decode(data, revision)
		return err
	})
	return obj, err
}

// Open lends the stored value to a function, which must keep no part of it.
func (p Packed) Open(use func(data []byte) error) error {
	if !p.compressed {
		return use(p.data)
	}
	buffer := scratch.Get().(*[]byte)
	defer scratch.Put(buffer)
	var err error
	*buffer, err = decompressor().DecodeAll(p.data, (*buffer)[:0])
	if err != nil {
		return err
	}
	return use(*buffer)
}

// summary is the metadata that stays decoded of a packed object. Its names are parts of its key, so they take no memory.
func summary(obj Object, key string) *metav1.ObjectMeta {
	return &metav1.ObjectMeta{
		Namespace: key[:len(obj.GetNamespace())], Name: key[len(key)-len(obj.GetName()):], UID: obj.GetUID(),
		ResourceVersion: obj.GetResourceVersion(), Generation: obj.GetGeneration(), Labels: obj.GetLabels(),
		CreationTimestamp: obj.GetCreationTimestamp(), DeletionTimestamp: obj.GetDeletionTimestamp(),
		OwnerReferences: obj.GetOwnerReferences(), Finalizers: obj.GetFinalizers(),
	}
}

// shareAnnotations interns long annotations, since a workload's are repeated in its ReplicaSets and pods. The
// caller must keep the handles, or later objects would not find the interned copies.
func shareAnnotations(obj Object) (handles []unique.Handle[string]) {
	annotations := obj.GetAnnotations()
	for key, value := range annotations {
		if len(value) >= worthPacking {
			handle := unique.Make(value)
			annotations[key] = handle.Value()
			handles = append(handles, handle)
		}
	}
	return handles
}
