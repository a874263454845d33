package pending

import (
	"cmp"
	"container/heap"
	"iter"
	"slices"

	"github.com/gpugate/gpugate/admission/internal/quota"
)

// Round goes through the waiting jobs once. The next job is the winner at each level of
// the tree: every queue puts forward its best child's, and siblings are compared by
// their own guarantees and use. Queues must not change during a Round.
type Round[Job comparable, State any] struct {
	root  *branch[Job, State]
	jobs  map[Job]*queuedJob[Job, State]
	judge Judge[Job]
}

// Judge returns the standing of a queue whose next job, or that of a queue below it, is given.
// As a round goes on, that may change only for the queues of the job at its head.
type Judge[Job any] func(queue *quota.Queue, next Job) quota.Standing

// branch is a queue with jobs, or one with children that have some.
type branch[Job comparable, State any] struct {
	queue *quota.Queue
	// children are those of allChildren that have jobs to come.
	allChildren []*branch[Job, State]
	children    minHeap[*branch[Job, State]]
	// classes are in order. Those before next have had a cursor, and those from end on are left out.
	classes   []*Class[Job, State]
	next, end int
	cursors   minHeap[*cursor[Job, State]]
	// nominated counts, by nomination, the queue's jobs that are still to come.
	nominated [Arriving + 1]int

	// winner is the queue below this one, or this one, whose next job goes first.
	winner *branch[Job, State]
	// standing is worked out only when a sibling is compared with this branch.
	standing *quota.Standing
}

// cursor points at the next job of a class.
type cursor[Job comparable, State any] struct {
	class *Class[Job, State]
	index int
}

func (c *cursor[Job, State]) queued() *queuedJob[Job, State] { return c.class.jobs[c.index] }

func (b *branch[Job, State]) head() *queuedJob[Job, State] { return b.winner.cursors.items[0].queued() }

// NewRound begins a round.
func (q *Queues[Job, State]) NewRound(tree *quota.Tree, judge Judge[Job]) *Round[Job, State] {
	r := &Round[Job, State]{root: &branch[Job, State]{}, jobs: q.jobs, judge: judge}
	branches := map[*quota.Queue]*branch[Job, State]{}
	for name, waiting := range q.queues {
		b := r.root
		for _, queue := range slices.Backward(tree.Queue(name).Path) {
			if branches[queue] == nil {
				branches[queue] = &branch[Job, State]{queue: queue}
				b.allChildren = append(b.allChildren, branches[queue])
			}
			b = branches[queue]
		}
		b.classes = waiting.sorted
		b.nominated = waiting.nominated
	}
	r.sort(r.root)
	return r
}

// sort orders all jobs of a branch that are still to come.
func (r *Round[Job, State]) sort(b *branch[Job, State]) {
	b.children = minHeap[*branch[Job, State]]{compare: r.compare}
	for _, child := range b.allChildren {
		r.sort(child)
		if child.winner != nil {
			b.children.items = append(b.children.items, child)
		}
	}
	heap.Init(&b.children)
	b.cursors.compare = func(a, b *cursor[Job, State]) int { return a.queued().Rank.Compare(b.queued().Rank) }
	b.end = len(b.classes)
	b.beginNextClass()
	b.chooseWinner()
}

// beginNextClass adds a cursor. A class needs none until the one before it has had its first turn.
func (b *branch[Job, State]) beginNextClass() {
	if b.next < b.end {
		heap.Push(&b.cursors, &cursor[Job, State]{class: b.classes[b.next]})
		b.next++
	}
}

func (b *branch[Job, State]) chooseWinner() {
	b.standing = nil
	switch {
	case b.children.Len() > 0:
		b.winner = b.children.items[0].winner
	case b.cursors.Len() > 0:
		b.winner = b
	default:
		b.winner = nil
	}
}

// compare goes by fairness, except where capacity has been made for a job. Those queues go
// first, and in an order that use does not change, so that the capacity stays that job's.
func (r *Round[Job, State]) compare(a, b *branch[Job, State]) int {
	rankA, rankB := &a.head().Rank, &b.head().Rank
	var order int
	switch {
	case rankA.Urgency != Ordinary || rankB.Urgency != Ordinary:
	case a.has(Arriving)+b.has(Arriving) > 0:
		order = b.has(Arriving) - a.has(Arriving)
	default:
		order = cmp.Or(r.standingOf(a).Compare(r.standingOf(b)), b.has(Waiting)-a.has(Waiting))
	}
	if order != 0 {
		return order
	}
	return rankA.compareAcrossQueues(*rankB)
}

func (b *branch[Job, State]) has(nomination Nomination) int {
	return min(1, b.winner.nominated[nomination])
}

func (r *Round[Job, State]) standingOf(b *branch[Job, State]) quota.Standing {
	if b.standing == nil {
		b.standing = new(r.judge(b.queue, b.head().job))
	}
	return *b.standing
}

// Done reports whether every job has had its turn.
func (r *Round[Job, State]) Done() bool { return r.root.winner == nil }

// Head returns the job whose turn it is, and its class.
func (r *Round[Job, State]) Head() (Job, *Class[Job, State]) {
	head := r.root.head()
	return head.job, head.class
}

// Behind yields the jobs of the head's class that come after it.
func (r *Round[Job, State]) Behind() iter.Seq[Job] {
	at := r.root.winner.cursors.items[0]
	return func(yield func(Job) bool) {
		for _, queued := range at.class.jobs[at.index+1:] {
			if !yield(queued.job) {
				return
			}
		}
	}
}

// IsBehind reports whether a job of the head's class comes after it.
func (r *Round[Job, State]) IsBehind(job Job) bool {
	return r.jobs[job].Rank.Compare(r.root.head().Rank) > 0
}

// LeaveOutLast takes the classes of the head's queue out of the round, last first, for as long
// as needsNoTurn says so of a class and its first job. A nominated job always gets its turn.
func (r *Round[Job, State]) LeaveOutLast(needsNoTurn func(Job, *Class[Job, State]) bool) {
	for b := r.root.winner; b.end > b.next; b.end-- {
		if class := b.classes[b.end-1]; class.nomination != None || !needsNoTurn(class.first, class) {
			return
		}
	}
}

// Restore gives their turns to the classes that were left out. One whose turn has passed goes next.
func (r *Round[Job, State]) Restore() { r.sort(r.root) }

// Advance ends the head's turn and, with skipClass, that of the jobs behind it in its class.
func (r *Round[Job, State]) Advance(skipClass bool) { r.root.advance(skipClass) }

func (b *branch[Job, State]) advance(skipClass bool) {
	if b.children.Len() > 0 {
		child := b.children.items[0]
		child.advance(skipClass)
		b.children.fixFirst(child.winner != nil)
	} else {
		at := b.cursors.items[0]
		b.nominated[at.queued().Nomination]--
		at.index++
		b.cursors.fixFirst(!skipClass && at.index < len(at.class.jobs))
		if at.index == 1 {
			b.beginNextClass()
		}
	}
	b.chooseWinner()
}
