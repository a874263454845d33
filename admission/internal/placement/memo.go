package placement

import "hash/maphash"

// A digest stands for content. Answers are remembered by the digests of all
// that they depend on, so no change ever has to find and invalidate them.
type digest uint64

var digestSeed = maphash.MakeSeed()

func digestOf[T comparable](value T) digest { return digest(maphash.Comparable(digestSeed, value)) }

// and combines two digests, in order.
func (d digest) and(other digest) digest { return digestOf([2]digest{d, other}) }

// encode serializes an API value. Pass a copy: quantities cache their text as they are written.
func encode(message interface{ Marshal() ([]byte, error) }) []byte {
	data, _ := message.Marshal() // generated code, with no failing path for values in memory
	return data
}

func digestBytes(data []byte) digest { return digest(maphash.Bytes(digestSeed, data)) }

// memo is a cache of bounded size. Entries that go unused for a generation are dropped.
type memo[V any] struct {
	young, old map[digest]V
	size       int
	capacity   int
	weigh      func(V) int
}

func newMemo[V any](capacity int, weigh func(V) int) *memo[V] {
	return &memo[V]{young: map[digest]V{}, capacity: capacity, weigh: weigh}
}

func (m *memo[V]) get(key digest) (V, bool) {
	value, ok := m.young[key]
	if !ok {
		value, ok = m.old[key]
		if ok {
			m.put(key, value)
		}
	}
	return value, ok
}

func (m *memo[V]) put(key digest, value V) {
	if m.size >= m.capacity {
		m.old = m.young
		m.young = map[digest]V{}
		m.size = 0
	}
	m.young[key] = value
	m.size += m.weigh(value)
}
