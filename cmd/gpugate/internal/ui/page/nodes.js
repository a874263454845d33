// Each node as a row of its GPUs, and their totals.

import {button, empty, h, number, paged, plural, quiet, sum} from './dom.js';
import {jobName} from './jobs.js';
import {meter} from './queues.js';

const pageSize = 200;
// A node with more GPUs than this, as with time-slicing, gets one cell for each group of them.
const mostCells = 16;

// Each state has a sign, so that none is told by color alone.
const states = {
  used: {sign: 'A', label: 'in use'},
  other: {sign: '•', label: 'used by other pods'},
  kept: {sign: '◇', label: 'kept for a job'},
  starting: {sign: '…', label: 'starting'},
  fenced: {sign: '×', label: 'fenced'},
  unhealthy: {sign: '!', label: 'unhealthy'},
  unavailable: {sign: '–', label: 'cordoned or leaving'},
  unknown: {sign: '?', label: 'use hidden from you'},
  free: {sign: '', label: 'free'},
};

// totals adds up GPUs by what key returns for their group.
function totals(nodes, key) {
  const counts = new Map();
  for (const group of nodes.flatMap(node => node.gpus)) counts.set(key(group), (counts.get(key(group)) ?? 0) + group.count);
  return counts;
}

const kindOf = (view, group) => group.state === 'used' ? view.marks.get(group.job.queue)?.color ?? 'used' : group.state;

export function summary(view) {
  const {gpuNodes, waiting, running = []} = view.overview;
  const byState = totals(gpuNodes, group => group.state), count = (...names) => sum(names, name => byState.get(name) ?? 0);
  const figure = (value, label) => h('div', {class: 'figure'}, h('b', {}, number(value)), quiet(label));
  const jobs = !view.mayNotList('Tickets') && [figure(running.length, 'jobs running'), figure(waiting.length, 'jobs waiting')];
  if (view.mayNotList('Nodes')) return h('div', {class: 'figures'}, figure(sum(running, job => job.gpus), 'GPUs in use by your jobs'), jobs);

  const all = count(...byState.keys()), order = Object.keys(states);
  const parts = [...totals(gpuNodes, group => kindOf(view, group))].sort(([a], [b]) => order.indexOf(a) - order.indexOf(b) || a.localeCompare(b));
  return [
    h('div', {class: 'figures'},
      figure(count('used', 'other'), `of ${plural(all, 'GPU')} in use`), !byState.has('unknown') && figure(count('free'), 'free'),
      figure(count('starting'), 'starting'), figure(count('fenced', 'unhealthy'), 'out of service'), jobs),
    meter(all, parts),
  ];
}

function gpuGroup(view, node, group, asOneCell) {
  const {job, state, count} = group;
  const sign = state === 'used' ? view.marks.get(job.queue)?.letters : states[state].sign;
  const cell = (text, style) => h('span', {class: `gpu ${kindOf(view, group)}`, style}, text);
  const cells = asOneCell ? cell(`${sign} ${number(count)}`, {padding: '0 .5em', width: 'auto'})
    : Array.from({length: Math.ceil(count)}, (_, i) => cell(sign, count - i < 1 && {width: `calc(var(--gpu) * ${count - i})`}));
  const label = `${plural(count, 'GPU')} ${states[state].label}${job ? `: ${jobName(job)} in namespace ${job.namespace}, queue ${job.queue}` : ''}`;
  const attributes = {class: 'group', title: label, 'aria-label': label};
  return job ? button(`${node.name} ${state} ${job.namespace}/${job.ticket}`, () => view.openStory(job), attributes, cells) : h('span', {...attributes, role: 'img'}, cells);
}

function nodeRow(view, node) {
  const crowded = sum(node.gpus, group => group.count) > mostCells;
  return h('li', {class: 'node'},
    h('span', {class: 'gpus'}, node.gpus.length > 0 ? node.gpus.map(group => gpuGroup(view, node, group, crowded)) : quiet('no GPUs seen')),
    h('span', {class: 'name'}, node.name),
    node.state !== 'Usable' && h('span', {class: 'cause'}, h('b', {}, node.state), ' ', node.cause));
}

export function nodes(view) {
  if (view.mayNotList('Nodes')) return empty('You may not list Nodes.');
  const matching = view.overview.gpuNodes.filter(node =>
    view.matches(node.name, node.pool, node.state, node.cause) || node.gpus.some(({job}) => job && view.matches(jobName(job), job.namespace, job.queue)));
  const picked = matching.filter(node => !view.gpuState || node.gpus.some(group => group.state === view.gpuState));
  const [page, pager] = paged('nodes', picked, pageSize, view.nodePage, nodePage => view.change({nodePage}));
  const byState = totals(matching, group => group.state), byPool = Map.groupBy(picked, node => node.pool);
  const choice = (state, ...children) => button(`state ${state}`, () => view.change({gpuState: state, nodePage: 0}), {'aria-pressed': state === view.gpuState}, children);
  return [
    h('div', {class: 'controls'},
      choice('', 'All ', quiet(plural(matching.length, 'node'))),
      Object.entries(states).filter(([state]) => byState.has(state) || state === view.gpuState).map(([state, {sign, label}]) =>
        choice(state, h('span', {class: `gpu ${state}`, 'aria-hidden': true}, sign), `${label} `, quiet(number(byState.get(state) ?? 0)))),
      pager),
    page.length === 0 && empty(view.filter || view.gpuState ? 'No node matches.' : 'No node has GPUs.'),
    [...Map.groupBy(page, node => node.pool)].map(([pool, members]) => [
      h('h3', {}, pool ?? 'In no pool', ' ', quiet(plural(byPool.get(pool).length, 'node'))),
      h('ul', {class: 'nodes'}, members.map(node => nodeRow(view, node))),
    ]),
  ];
}
