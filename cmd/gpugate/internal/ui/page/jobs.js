// The lists of waiting and running jobs.

import {button, empty, h, number, paged, quiet, table, time} from './dom.js';
import {queueName} from './queues.js';

const pageSize = 25;

export const jobName = job => `${job.kind.toLowerCase()}/${job.name}`;

export function expectedStart({likely, latest} = {}) {
  if (!likely && !latest) return quiet('not known');
  return [likely && h('div', {}, time(likely, 'in')), latest && h('div', {class: 'quiet'}, 'at the latest ', time(latest, 'in'))];
}

function jobCell(view, job) {
  return [button(`job ${job.namespace}/${job.ticket}`, () => view.openStory(job), {class: 'link'}, jobName(job)), h('div', {class: 'quiet'}, job.namespace)];
}

const lists = {
  waiting: {
    label: 'Waiting',
    headings: ['Queue', '#Position', 'Job', '#Waited', 'Expected start', 'Why'],
    row: (view, job) => [
      queueName(view, job.queue), job.position ?? quiet('–'), jobCell(view, job), time(job.queuedAt, 'age'), expectedStart(job.expectedStart),
      h('div', {class: 'message'}, h('b', {}, job.reason), ' ', quiet(job.message)),
    ],
  },
  running: {
    label: 'Running',
    headings: ['Queue', 'Job', '#Admitted', '#Pods', '#GPUs', 'Nodes'],
    row: (view, job) => {
      const nodes = job.nodes ?? [];
      return [
        queueName(view, job.queue), jobCell(view, job), time(job.admittedAt), number(job.pods), number(job.gpus),
        [nodes.slice(0, 4).join(', '), nodes.length > 4 && ` and ${number(nodes.length - 4)} more`, job.cluster && ` in cluster ${job.cluster}`],
      ];
    },
  },
};

export function jobs(view) {
  if (view.mayNotList('Tickets')) return empty('You may not list Tickets.');
  const matching = name => (view.overview[name] ?? []).filter(job => view.matches(jobName(job), job.namespace, job.queue, job.reason, ...job.nodes ?? []));
  const list = lists[view.jobList];
  const [page, pager] = paged('jobs', matching(view.jobList), pageSize, view.jobPage, jobPage => view.change({jobPage}));
  return [
    h('div', {class: 'controls'},
      Object.entries(lists).map(([name, {label}]) =>
        button(name, () => view.change({jobList: name, jobPage: 0}), {'aria-pressed': name === view.jobList}, `${label} `, quiet(number(matching(name).length)))),
      pager),
    page.length > 0 ? table(list.headings, page.map(job => list.row(view, job))) : empty(`No job ${view.filter && 'that matches '}is ${view.jobList}.`),
  ];
}
