// The panel with one job's story.

import {empty, focus, h, plural, quiet, show, time} from './dom.js';
import {expectedStart, jobName} from './jobs.js';

const dialog = document.getElementById('story');
let picked = null, openerKey = null;

document.getElementById('story-close').addEventListener('click', () => dialog.close());
dialog.addEventListener('close', () => {
  picked = null;
  // The button that opened it may have been drawn anew since.
  focus(openerKey);
});

export function openStory(job) {
  picked = job;
  openerKey = document.activeElement?.dataset.key;
  show('story-title', jobName(job));
  show('story-body', empty('Loading'));
  dialog.showModal();
  refreshStory();
}

export async function refreshStory() {
  const job = picked;
  if (!job) return;
  let content;
  try {
    const response = await fetch(`api/story?${new URLSearchParams({namespace: job.namespace, ticket: job.ticket})}`, {signal: AbortSignal.timeout(40000)});
    content = response.ok ? story(await response.json()) : empty(response.status === 404 ? 'The job has been deleted.' : await response.text());
  } catch (error) {
    content = empty(`The job cannot be shown: ${error.message}`);
  }
  if (job === picked) show('story-body', content);
}

function story(job) {
  const {conditions = [], admission, scaleUp, evictions, position} = job.status;
  const places = admission?.podSets?.flatMap(set => set.nodes ?? []).map(node => `${plural(node.pods, 'pod')} on ${node.name}`) ?? [];
  const fact = (label, ...value) => [h('dt', {}, label), h('dd', {}, value)];
  return [
    conditions.map(condition => h('p', {}, h('b', {}, condition.reason), ' ', condition.message)),
    h('dl', {},
      fact('Namespace', job.namespace),
      fact('Queue', `${job.queue}, at priority ${job.priority}`),
      fact('Queued', time(job.queuedAt)),
      position > 0 && [fact('Position', position), fact('Expected start', expectedStart(job.status.expectedStart))],
      scaleUp && fact('Scale-up', `attempt ${scaleUp.attempts} in ${scaleUp.pool ? `pool ${scaleUp.pool}` : 'any pool'}: ` +
        `${plural(scaleUp.asked, 'node')} asked for, ${scaleUp.joined} joined, ${scaleUp.ready} ready`),
      scaleUp?.failures?.map(failure => fact('Failed scale-up', failure.message)),
      evictions && fact('Evictions', `${evictions.count}, the last for ${evictions.lastReason}`),
      admission && fact('Admitted', time(admission.admittedAt), admission.cluster && ` in cluster ${admission.cluster}`),
      places.length > 0 && fact('Nodes', places.slice(0, 32).join(', '), places.length > 32 && ` and ${places.length - 32} more`)),
    h('h3', {}, 'Events'),
    job.events.length > 0
      ? h('ol', {class: 'events'}, job.events.map(event => h('li', {}, h('b', {}, event.reason), ' ', quiet(time(event.at)), h('div', {}, event.message))))
      : empty(job.eventsForbidden ? 'You may not list events in this namespace.' : 'The cluster has no recent events for it.'),
  ];
}
