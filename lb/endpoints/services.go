package endpoints

import (
	"iter"
	"slices"
	"strings"

	"github.com/micro-cloud-node/mcn/mcn/state"
)

// Services is a list in key order. It is shared, and never changes.
type Services []*Service

// Find returns a Service by name, or nil.
func (list Services) Find(namespace, name string) *Service {
	return list.get(state.Key(namespace, name))
}

func (list Services) get(key string) *Service {
	if i, found := list.search(key); found {
		return list[i]
	}
	return nil
}

func (list Services) search(key string) (position int, found bool) {
	return slices.BinarySearchFunc(list, key, func(s *Service, key string) int { return strings.Compare(s.key, key) })
}

// Since yields each Service that differs in an earlier list: as it was, and as it is. Either is nil where there is none.
func (list Services) Since(earlier Services) iter.Seq2[*Service, *Service] {
	return func(yield func(was, is *Service) bool) {
		for a, b := earlier, list; len(a)+len(b) > 0; {
			var was, is *Service
			switch {
			case len(a) > 0 && len(b) > 0 && (a[0] == b[0] || a[0].key == b[0].key):
				was, is, a, b = a[0], b[0], a[1:], b[1:]
			case len(b) == 0 || (len(a) > 0 && a[0].key < b[0].key):
				was, a = a[0], a[1:]
			default:
				is, b = b[0], b[1:]
			}
			if was != is && !yield(was, is) {
				return
			}
		}
	}
}

// with returns a list that has, for each of some keys in order, what resolve gives. That is nil for none.
func (list Services) with(keys []string, resolve func(key string) *Service) Services {
	next := make(Services, 0, len(list)+1)
	for _, key := range keys {
		i, found := list.search(key)
		if next = append(next, list[:i]...); found {
			i++
		}
		if service := resolve(key); service != nil {
			next = append(next, service)
		}
		list = list[i:]
	}
	return append(next, list...)
}
