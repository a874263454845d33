// GPU-hours by day, as a chart and as a table.

import {button, empty, h, number, quiet, sum, table} from './dom.js';

// The states besides Used, from the bottom of a bar to its top.
const states = {
  Unqueued: {kind: 'other', label: 'other pods'},
  Kept: {kind: 'kept', label: 'kept'},
  Booting: {kind: 'starting', label: 'starting'},
  Broken: {kind: 'unhealthy', label: 'broken'},
  Idle: {kind: 'unavailable', label: 'idle'},
};

const hours = uses => Math.round(10 * sum(uses, use => use.gpuHours)) / 10;
const isUsed = use => use.state === 'Used';
const labelOf = use => isUsed(use) ? `queue ${use.queue}` : states[use.state]?.label;
const shortDate = day => new Date(day.date).toLocaleDateString('en', {month: 'short', day: 'numeric', timeZone: 'UTC'});

function chart(view, days) {
  const most = Math.max(...days.map(day => sum(day.uses, use => use.gpuHours))), order = Object.keys(states);
  const part = (day, use) => h('span', {
    class: isUsed(use) ? view.marks.get(use.queue)?.color ?? 'used' : states[use.state]?.kind,
    style: {height: `${100 * use.gpuHours / most}%`}, title: `${shortDate(day)}: ${number(hours([use]))} GPU-hours, ${labelOf(use)}`,
  });
  return [
    h('div', {class: 'chart', 'aria-hidden': true},
      days.map(day => h('div', {}, day.uses.toSorted((a, b) => order.indexOf(a.state) - order.indexOf(b.state)).map(use => part(day, use))))),
    h('div', {class: 'axis quiet', 'aria-hidden': true}, h('span', {}, shortDate(days[0])), h('span', {}, 'today')),
  ];
}

function figures(days) {
  return table(['Day (UTC)', 'Queues', ...Object.values(states).map(({label}) => `#${label}`)], days.filter(day => day.uses.length > 0).reverse().map(day => [
    shortDate(day), day.uses.filter(isUsed).map(use => `${use.queue} ${number(hours([use]))}`).join(', '),
    ...Object.keys(states).map(state => number(hours(day.uses.filter(use => use.state === state)))),
  ]));
}

export function history(view) {
  const {days, trouble} = view.history;
  const uses = days?.flatMap(day => day.uses) ?? [];
  if (uses.length === 0) return empty(trouble ?? 'Nothing is recorded yet.');
  return [
    h('div', {class: 'controls'},
      h('span', {}, h('b', {}, number(hours(uses.filter(isUsed)))), quiet(` of ${number(hours(uses))} GPU-hours went to queued jobs`)),
      h('div', {class: 'pager'}, button('history table', () => view.change({asTable: !view.asTable}), {'aria-pressed': view.asTable}, 'Table'))),
    view.asTable ? figures(days) : chart(view, days),
  ];
}
