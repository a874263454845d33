package accounting

import (
	"maps"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/gpugate/gpugate/api/v1alpha1"
)

// Meter works out the state of every GPU from nodes and what holds their GPUs. The cost
// of a call is that of the nodes that it names. It counts no time until Start.
type Meter struct {
	nodes   map[string]*meteredNode
	holders map[types.UID][]Holding
	claims  map[types.NamespacedName]*sharedClaim
	rates   map[Account]int64
	journal *journal
}

// Node is what a node has, in thousandths of a GPU.
type Node struct {
	Pool string
	// MilliGPUs includes the Failed ones.
	MilliGPUs, Failed int64
	// Free is the state of those that nobody uses: GPUIdle, GPUBooting or GPUBroken.
	Free v1alpha1.GPUState
}

// Holding is some of one node's GPUs.
type Holding struct {
	// State is GPUUsed, GPUUnqueued or GPUKept.
	State v1alpha1.GPUState
	Tenant
	Node      string
	MilliGPUs int64
	// Claim, if set, is the ResourceClaim with these GPUs. Its first holder pays until the last lets go.
	Claim string
}

type sharedClaim struct {
	paid    Holding
	holders int
}

type meteredNode struct {
	Node
	// held is by accounts with no pool.
	held map[Account]int64
}

// NewMeter returns a meter that knows of nothing.
func NewMeter() *Meter {
	return &Meter{nodes: map[string]*meteredNode{}, holders: map[types.UID][]Holding{}, claims: map[types.NamespacedName]*sharedClaim{}, rates: map[Account]int64{}}
}

// Advance sets the time of the calls that follow.
func (m *Meter) Advance(now time.Time) {
	if m.journal != nil {
		m.journal.advance(now)
	}
}

// Due returns when Advance will next yield a record, or zero if nothing has changed.
func (m *Meter) Due() time.Time {
	if m.journal == nil {
		return time.Time{}
	}
	return m.journal.due
}

// TakeRecords returns the records to store, in that order.
func (m *Meter) TakeRecords() []*v1alpha1.UsageRecord {
	if m.journal == nil {
		return nil
	}
	records := m.journal.records
	m.journal.records = nil
	return records
}

// SetNode adds or replaces a node.
func (m *Meter) SetNode(name string, node Node) {
	m.update(name, func(n *meteredNode) { n.Node = node })
}

// DeleteNode leaves what is still held on the node in its pool.
func (m *Meter) DeleteNode(name string) {
	m.update(name, func(n *meteredNode) { n.Node = Node{Pool: n.Pool} })
}

// Hold replaces all that a job or pod holds.
func (m *Meter) Hold(holder types.UID, holdings []Holding) {
	before := m.holders[holder]
	if slices.Equal(before, holdings) {
		return
	}
	// In this order neither a deleted node nor a claim is forgotten in between.
	for _, holding := range holdings {
		m.book(holding, +1)
	}
	for _, holding := range before {
		m.book(holding, -1)
	}
	m.holders[holder] = holdings
	if len(holdings) == 0 {
		delete(m.holders, holder)
	}
}

// Add books past time, which was not known for what it was until now.
func (m *Meter) Add(state v1alpha1.GPUState, holdings []Holding, duration time.Duration) {
	if m.journal == nil {
		return
	}
	for _, holding := range holdings {
		m.journal.add(Account{state, holding.Tenant, m.poolOf(holding.Node)}, holding.MilliGPUs, duration)
	}
}

func (m *Meter) poolOf(node string) string {
	if n := m.nodes[node]; n != nil {
		return n.Pool
	}
	return ""
}

func (m *Meter) book(holding Holding, sign int) {
	if holding.Claim != "" {
		key := types.NamespacedName{Namespace: holding.Namespace, Name: holding.Claim}
		claim := m.claims[key]
		switch {
		case claim == nil:
			m.claims[key] = &sharedClaim{paid: holding, holders: 1}
		case claim.holders+sign == 0:
			delete(m.claims, key)
			holding = claim.paid
		default:
			claim.holders += sign
			return
		}
	}
	m.update(holding.Node, func(n *meteredNode) {
		addTo(n.held, Account{State: holding.State, Tenant: holding.Tenant}, int64(sign)*holding.MilliGPUs)
	})
}

// update changes a node, and the rates by the difference that this makes.
func (m *Meter) update(name string, change func(*meteredNode)) {
	n := m.nodes[name]
	if n == nil {
		n = &meteredNode{held: map[Account]int64{}}
		m.nodes[name] = n
	}
	differences := map[Account]int64{}
	n.addRates(differences, -1)
	change(n)
	n.addRates(differences, +1)
	for account, difference := range differences {
		addTo(m.rates, account, difference)
		if m.journal != nil {
			m.journal.setRate(account, m.rates[account])
		}
	}
	if n.Free == "" && len(n.held) == 0 {
		delete(m.nodes, name)
	}
}

// addRates shares out the node's GPUs: to those who use them, then as failed, then to
// those they are kept for.
func (n *meteredNode) addRates(rates map[Account]int64, sign int64) {
	free := n.MilliGPUs
	give := func(account Account, milliGPUs int64) {
		account.Pool = n.Pool
		addTo(rates, account, sign*milliGPUs)
		free = max(0, free-milliGPUs)
	}
	var kept []Account
	for _, account := range slices.SortedFunc(maps.Keys(n.held), Account.Compare) {
		if account.State == v1alpha1.GPUKept {
			kept = append(kept, account)
		} else {
			give(account, n.held[account])
		}
	}
	give(Account{State: v1alpha1.GPUBroken}, min(n.Failed, free))
	if n.Free == v1alpha1.GPUIdle {
		for _, account := range kept {
			give(account, min(n.held[account], free))
		}
	}
	give(Account{State: n.Free}, free)
}

func addTo(amounts map[Account]int64, account Account, amount int64) {
	amounts[account] += amount
	if amounts[account] == 0 {
		delete(amounts, account)
	}
}
