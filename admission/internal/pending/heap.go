package pending

import "container/heap"

// minHeap keeps the least of its items first. Only that one may change its order.
type minHeap[T any] struct {
	items   []T
	compare func(a, b T) int
}

func (h *minHeap[T]) Len() int           { return len(h.items) }
func (h *minHeap[T]) Less(i, j int) bool { return h.compare(h.items[i], h.items[j]) < 0 }
func (h *minHeap[T]) Swap(i, j int)      { h.items[i], h.items[j] = h.items[j], h.items[i] }
func (h *minHeap[T]) Push(item any)      { h.items = append(h.items, item.(T)) }

func (h *minHeap[T]) Pop() any {
	last := h.items[len(h.items)-1]
	h.items = h.items[:len(h.items)-1]
	return last
}

// fixFirst moves the first item to where it now belongs, or drops it.
func (h *minHeap[T]) fixFirst(keep bool) {
	if keep {
		heap.Fix(h, 0)
	} else {
		heap.Pop(h)
	}
}
