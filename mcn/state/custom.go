package state

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"strconv"
	"unique"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	kjson "sigs.k8s.io/json"
)

// A custom object is an *unstructured.Unstructured, which stays in the API version that it was stored in.
// After encodingCustom, its stored form has five lines: shape, apiVersion, kind, the metadata as JSON, and the
// other fields as JSON. So its metadata is read, and the whole is sent to a client, without parsing the rest.

// Form tells how a custom object was stored.
type Form struct {
	APIVersion string
	// Shape names the schema by which the object was last pruned and defaulted. It is empty if that is not known.
	Shape string
}

// document is the stored form of a custom object, in its parts.
type document struct {
	Form
	kind              string
	metadata, content []byte
}

func documentOf(obj *unstructured.Unstructured, shape string) (document, error) {
	content := maps.Clone(obj.Object)
	metadata, _ := content["metadata"].(map[string]any)
	if len(metadata) == 0 {
		return document{}, errors.New("it has no metadata")
	}
	metadata = maps.Clone(metadata)
	delete(metadata, "resourceVersion")
	for _, name := range []string{"finalizers", "ownerReferences"} {
		if list, _ := metadata[name].([]any); len(list) == 0 {
			delete(metadata, name)
		}
	}
	delete(content, "metadata")
	delete(content, "apiVersion")
	delete(content, "kind")
	metadataJSON, metadataErr := json.Marshal(metadata)
	contentJSON, contentErr := json.Marshal(content)
	doc := document{Form{obj.GetAPIVersion(), shape}, obj.GetKind(), metadataJSON, contentJSON}
	return doc, errors.Join(metadataErr, contentErr)
}

func encodeCustom(obj *unstructured.Unstructured, shape string) ([]byte, error) {
	doc, err := documentOf(obj, shape)
	if err != nil {
		return nil, fmt.Errorf("encode %s %s: %w", obj.GetKind(), KeyOf(obj), err)
	}
	return fmt.Appendf(nil, "%c%s\n%s\n%s\n%s\n%s",
		encodingCustom, doc.Shape, doc.APIVersion, doc.kind, doc.metadata, doc.content), nil
}

func parseDocument(data []byte) (document, error) {
	const lineCount = 5
	lines := bytes.SplitN(data, []byte("\n"), lineCount)
	if len(lines) != lineCount || data[0] != encodingCustom {
		return document{}, errors.New("it is not in the encoding of a custom object")
	}
	return document{Form{string(lines[1]), string(lines[0][1:])}, string(lines[2]), lines[3], lines[4]}, nil
}

// FormOf reads the form of a stored value. It is zero for anything but a custom object.
func FormOf(data []byte) Form {
	doc, _ := parseDocument(data)
	return doc.Form
}

// appendJSON writes the whole object. Validation has left nothing to escape in an API version or a kind.
func (d document) appendJSON(out []byte, revision uint64) []byte {
	out = fmt.Appendf(out, `{"apiVersion":"%s","kind":"%s","metadata":`, d.APIVersion, d.kind)
	out = append(out, bytes.TrimSuffix(d.metadata, []byte("}"))...)
	out = fmt.Appendf(out, `,"resourceVersion":"%d"}`, revision)
	if len(d.content) > len("{}") {
		out = append(out, ',')
	}
	return append(out, bytes.TrimPrefix(d.content, []byte("{"))...)
}

func decodeCustom(data []byte, revision uint64) (Object, error) {
	doc, err := parseDocument(data)
	if err != nil {
		return nil, err
	}
	obj := &unstructured.Unstructured{}
	whole := doc.appendJSON(make([]byte, 0, len(data)+128), revision)
	return obj, kjson.UnmarshalCaseSensitivePreserveInts(whole, &obj.Object)
}

// newCustomEntry decodes only the metadata that an entry keeps.
func newCustomEntry(t *Type, data []byte, revision uint64) (*Entry, error) {
	doc, err := parseDocument(data)
	if err != nil {
		return nil, err
	}
	var kept struct {
		Name              string                  `json:"name"`
		Namespace         string                  `json:"namespace"`
		UID               types.UID               `json:"uid"`
		Labels            map[string]string       `json:"labels"`
		CreationTimestamp metav1.Time             `json:"creationTimestamp"`
		DeletionTimestamp *metav1.Time            `json:"deletionTimestamp"`
		OwnerReferences   []metav1.OwnerReference `json:"ownerReferences"`
		Finalizers        []string                `json:"finalizers"`
	}
	if err := kjson.UnmarshalCaseSensitivePreserveInts(doc.metadata, &kept); err != nil {
		return nil, fmt.Errorf("decode the metadata of a stored %s: %w", t.GVK.Kind, err)
	}
	meta := &metav1.ObjectMeta{
		Name: kept.Name, Namespace: kept.Namespace, UID: kept.UID,
		ResourceVersion: strconv.FormatUint(revision, 10), Labels: kept.Labels,
		CreationTimestamp: kept.CreationTimestamp, DeletionTimestamp: kept.DeletionTimestamp,
		OwnerReferences: kept.OwnerReferences, Finalizers: kept.Finalizers,
	}
	return &Entry{key: KeyOf(meta), revision: revision, typ: t, meta: meta, size: len(data), form: unique.Make(doc.Form)}, nil
}

// Form is zero for anything but a custom object.
func (e *Entry) Form() Form {
	if e.form == (unique.Handle[Form]{}) {
		return Form{}
	}
	return e.form.Value()
}

// AppendJSON writes a view's custom object as JSON without decoding it. The API version is only a label: nothing is converted.
func (e *Entry) AppendJSON(out []byte, apiVersion string) []byte {
	// The entry was made from the same bytes, so nothing here can fail.
	_ = e.encoded.Open(func(data []byte) error {
		doc, err := parseDocument(data)
		doc.APIVersion = apiVersion
		out = doc.appendJSON(out, e.revision)
		return err
	})
	return out
}

// inheritedForm is the form of a custom object that replaces old, which may be nil.
// A change to the metadata alone leaves the object as well fitted to its schema as it was.
func inheritedForm(obj *unstructured.Unstructured, old *Entry) Form {
	form := Form{APIVersion: obj.GetAPIVersion()}
	if old == nil || old.Form().Shape == "" || old.Form().APIVersion != form.APIVersion {
		return form
	}
	is, isErr := documentOf(obj, "")
	was, wasErr := documentOf(old.Object().(*unstructured.Unstructured), "")
	if isErr == nil && wasErr == nil && bytes.Equal(is.content, was.content) {
		return old.Form()
	}
	return form
}

// SetShape records the schema by which a custom object was pruned and defaulted. It does nothing unless the
// draft has Put the object.
func (d *Draft) SetShape(obj *unstructured.Unstructured, shape string) {
	entry := d.tables[d.Schema().TypeOf(obj)].get(KeyOf(obj))
	if entry != nil && entry.meta == obj {
		entry.form = unique.Make(Form{APIVersion: obj.GetAPIVersion(), Shape: shape})
	}
}
