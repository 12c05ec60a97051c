package state

import (
	"iter"

	"github.com/google/btree"
)

// tagging is one tag of one entry.
type tagging struct {
	tag   string
	entry *Entry
}

func (a tagging) less(b tagging) bool {
	return a.tag < b.tag || (a.tag == b.tag && a.entry.key < b.entry.key)
}

// tags is empty for a nil entry.
func (e *Entry) tags() []string {
	if e == nil || e.typ.Tags == nil {
		return nil
	}
	return e.typ.Tags(e.Object())
}

func (t *table) tag(entry *Entry) {
	for _, tag := range entry.tags() {
		if t.tags == nil {
			t.tags = btree.NewG(16, tagging.less)
		}
		t.tags.ReplaceOrInsert(tagging{tag, entry})
	}
}

func (t *table) untag(entry *Entry) {
	for _, tag := range entry.tags() {
		t.tags.Delete(tagging{tag, entry})
	}
}

func (t *table) scanTag(tag string) iter.Seq[*Entry] {
	return func(yield func(*Entry) bool) {
		if t == nil || t.tags == nil {
			return
		}
		t.tags.AscendGreaterOrEqual(tagging{tag, &Entry{}}, func(found tagging) bool {
			return found.tag == tag && yield(found.entry)
		})
	}
}
