// The tree of queues, and the pools.

import {empty, h, number, quiet, table} from './dom.js';

const colors = 8;

// marksFor gives each queue that takes jobs a color, and letters that tell it apart without one.
export function marksFor({queues, running = [], waiting}) {
  const parents = new Set(queues.map(queue => queue.parent));
  const names = new Set([...queues.map(queue => queue.name).filter(name => !parents.has(name)), ...[...running, ...waiting].map(job => job.queue)]);
  const marks = new Map(), taken = new Set();
  for (const name of [...names].sort()) {
    const words = name.toUpperCase().split(/[^A-Z0-9]+/), first = words[0][0] ?? '?';
    const choices = [first, ...[...words.slice(1).map(word => word[0] ?? '').reverse(), ...words.join('').slice(1)].map(letter => first + letter.toLowerCase())];
    const letters = choices.find(choice => !taken.has(choice)) ?? `#${marks.size}`;
    taken.add(letters);
    marks.set(name, {letters, color: `color-${marks.size % colors}`});
  }
  return marks;
}

export function queueName(view, name) {
  const mark = view.marks.get(name);
  return h('span', {class: 'name'}, mark && h('span', {class: `gpu ${mark.color}`, 'aria-hidden': true}, mark.letters), name);
}

// inTreeOrder lists each queue before its children. Those with a missing parent, or in a cycle, are roots.
function inTreeOrder(queues) {
  const ordered = [], left = new Set(queues), names = new Set(queues.map(queue => queue.name));
  const children = Map.groupBy(queues, queue => queue.parent);
  const visit = (queue, depth) => {
    if (!left.delete(queue)) return;
    ordered.push({queue, depth});
    children.get(queue.name)?.forEach(child => visit(child, depth + 1));
  };
  [...queues.filter(queue => !names.has(queue.parent)), ...queues].forEach(queue => visit(queue, 0));
  return ordered;
}

const suffixes = {n: 1e-9, u: 1e-6, m: 1e-3, k: 1e3, M: 1e6, G: 1e9, T: 1e12, P: 1e15, E: 1e18, Ki: 2 ** 10, Mi: 2 ** 20, Gi: 2 ** 30, Ti: 2 ** 40, Pi: 2 ** 50, Ei: 2 ** 60};
const amountOf = (quantity = '0') => parseFloat(quantity) * (suffixes[quantity.match(/[a-zA-Z]*$/)[0]] ?? 1);

// meter draws parts of a whole side by side, and a tick. The text beside it says the same.
export function meter(whole, parts, tick) {
  const percent = amount => `${100 * amount / (whole || 1)}%`;
  return h('div', {class: 'meter', 'aria-hidden': true},
    parts.filter(([, amount]) => amount > 0).map(([kind, amount]) => h('span', {class: kind, style: {width: percent(amount)}})),
    tick > 0 && h('span', {class: 'tick', style: {left: percent(tick)}}));
}

function quotaUse(quota, color) {
  const [used, awaited, min, max] = [quota.used, quota.awaitingNodes, quota.min, quota.max].map(quantity => amountOf(quantity));
  const bounds = [quota.min && `${quota.min} guaranteed`, quota.max ? `${quota.max} at most` : 'no maximum', awaited > 0 && `${quota.awaitingNodes} await nodes`];
  return h('div', {class: 'quota'},
    h('div', {}, h('b', {}, quota.used), ` ${quota.name} `, quiet(bounds.filter(Boolean).join(' · '))),
    meter(Math.max(used + awaited, min, max), [[color, used], ['starting', awaited]], min));
}

export function queues(view) {
  const {queues, shares = []} = view.overview;
  if (view.mayNotList('Queues')) {
    return [
      empty('You may not list Queues, so their quotas are not shown.'),
      shares.length > 0 && table(['Queue', 'Namespace', '#GPUs in use', '#Running', '#Waiting'],
        shares.map(share => [queueName(view, share.queue), share.namespace, number(share.gpus), number(share.admitted), number(share.pending)])),
    ];
  }
  if (queues.length === 0) return empty('There is no Queue.');
  return table(['Queue', 'Use', '#Running', '#Waiting'], inTreeOrder(queues).map(({queue, depth}) => [
    h('div', {style: {paddingLeft: `${depth}em`}, title: queue.parent && `below ${queue.parent}`}, queueName(view, queue.name)),
    [
      queue.quotas?.map(quota => quotaUse(quota, view.marks.get(queue.name)?.color ?? 'other')) ?? quiet('no quota'),
      queue.notes?.map(note => h('div', {class: 'cause'}, note)),
    ],
    number(queue.admitted), number(queue.pending),
  ]));
}

export function pools(view) {
  const {pools, workers} = view.overview;
  const size = pool => h('div', {class: 'quota'},
    h('div', {}, h('b', {}, number(pool.ready)), ' ready ', quiet([
      pool.starting > 0 && `${pool.starting} starting`, pool.asked > 0 && `${pool.asked} asked for`, pool.maxNodes === undefined ? 'no maximum' : `${pool.maxNodes} at most`,
    ].filter(Boolean).join(' · '))),
    meter(Math.max(pool.ready + pool.starting + pool.asked, pool.maxNodes ?? 0), [['other', pool.ready], ['starting', pool.starting], ['kept', pool.asked]]));
  const few = (names = []) => names.slice(0, 2).join(', ') + (names.length > 2 ? ` and ${names.length - 2} more` : '');
  return [
    pools.length > 0 ? table(['Pool', 'Nodes', 'Growing for'], pools.map(pool => [h('span', {class: 'name'}, pool.name), size(pool), few(pool.growingFor) || quiet('–')]))
      : empty(view.mayNotList('GPUPools') ? 'You may not list GPUPools.' : 'There is no GPUPool.'),
    workers && table(['Worker cluster', 'Connection'], workers.map(worker => [worker.name, worker.reachable ? 'Reachable' : `Unreachable: ${worker.message ?? 'not tried'}`])),
  ];
}
