package quota

import "testing"

// sharedLedger has two departments and a guest, which use so many GPUs.
func sharedLedger(t *testing.T, used map[string]int) (*Tree, *Ledger) {
	t.Helper()
	tree := treeOf(t, "guest: {}, small: {"+gpus("min: 2")+"}, lab: {"+gpus("min: 8")+"}, a: {parent: lab, "+gpus("min: 4")+"}, b: {parent: lab, "+gpus("min: 4")+"}")
	ledger := NewLedger()
	for name, pods := range used {
		ledger.Add(podsIn(t, tree.Queue(name), pods))
	}
	return tree, ledger
}

func TestWhoseTurn(t *testing.T) {
	for name, tc := range map[string]struct {
		used          map[string]int
		first, second string
		want          int
	}{
		"both within":                {map[string]int{"a": 3}, "a", "b", 0},
		"one queue":                  {map[string]int{"a": 9}, "a", "a", 0},
		"within before borrowing":    {map[string]int{"a": 3, "b": 4}, "a", "b", -1},
		"a guarantee before none":    {nil, "small", "guest", -1},
		"less borrowed for its size": {map[string]int{"a": 11, "small": 3}, "lab", "small", -1},
		"a child's use counts":       {map[string]int{"b": 8}, "small", "lab", -1},
	} {
		tree, ledger := sharedLedger(t, tc.used)
		standing := func(name string) Standing {
			return ledger.Standing(tree.Queue(name), podsIn(t, tree.Queue(name), 1), 0)
		}
		first, second := standing(tc.first), standing(tc.second)
		if got, reversed := first.Compare(second), second.Compare(first); got != tc.want || reversed != -tc.want {
			t.Errorf("%s: got %d, and %d the other way round, want %d", name, got, reversed, tc.want)
		}
	}
}

func TestWhoMayReclaimTwoGPUs(t *testing.T) {
	for name, tc := range map[string]struct {
		used          map[string]int
		owner, holder string
		want          bool
	}{
		"from a borrower":                   {map[string]int{"b": 5}, "a", "b", true},
		"from a queue with no guarantee":    {map[string]int{"guest": 1}, "a", "guest", true},
		"not from one within its own":       {map[string]int{"b": 4}, "a", "b", false},
		"not to borrow":                     {map[string]int{"a": 3, "b": 5}, "a", "b", false},
		"not with no guarantee":             {map[string]int{"b": 9}, "guest", "b", false},
		"not from its own queue":            {map[string]int{"a": 1}, "a", "a", false},
		"not what a sibling has lent":       {map[string]int{"b": 8}, "small", "b", false},
		"not while its parent would borrow": {map[string]int{"b": 8, "guest": 1}, "a", "guest", false},
	} {
		tree, ledger := sharedLedger(t, tc.used)
		wanted, held := podsIn(t, tree.Queue(tc.owner), 2), podsIn(t, tree.Queue(tc.holder), 1)
		if got := ledger.MayReclaim(wanted, held) && ledger.Borrows(wanted, held); got != tc.want {
			t.Errorf("%s: got %t", name, got)
		}
	}
}
