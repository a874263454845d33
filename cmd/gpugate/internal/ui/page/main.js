// Keeps the page up to date with the server, and with what the viewer has picked.

import {h, show, time, updateTimes} from './dom.js';
import {history} from './history.js';
import {jobs} from './jobs.js';
import {nodes, summary} from './nodes.js';
import {marksFor, pools, queues} from './queues.js';
import {openStory, refreshStory} from './story.js';

const interval = 2000, historyInterval = 60000;

// view is what every section is drawn from.
const view = {
  overview: null,
  marks: null,
  history: {trouble: 'Loading'},
  asTable: false,
  filter: '',
  jobList: 'waiting',
  jobPage: 0,
  gpuState: '',
  nodePage: 0,
  openStory,
  change(changes) {
    Object.assign(view, changes);
    draw();
  },
  matches: (...texts) => texts.some(text => text?.toLowerCase().includes(view.filter)),
  mayNotList: kind => view.overview.forbidden?.includes(kind),
};

function draw() {
  if (!view.overview) return;
  for (const [id, section] of Object.entries({summary, queues, pools, history, jobs, nodes})) show(id, section(view));
}

let etag = '', lastHeard = null;

// load returns why the page may be out of date, if it may be.
async function load() {
  let response;
  try {
    response = await fetch('api/overview', {headers: etag ? {'If-None-Match': etag} : {}, signal: AbortSignal.timeout(40000)});
    if (response.ok) {
      view.overview = await response.json();
      etag = response.headers.get('ETag');
    } else if (response.status !== 304) {
      return `The cluster is out of reach: ${await response.text()}`;
    }
  } catch {
    return 'gpugate ui does not answer; start it again';
  }
  if (response.ok) {
    view.marks = marksFor(view.overview);
    draw();
  }
  return view.overview.unreachable && `The cluster is out of reach: ${view.overview.unreachable}`;
}

async function refresh() {
  const trouble = await load();
  if (!trouble) lastHeard = new Date().toISOString();
  document.body.classList.toggle('stale', Boolean(trouble));
  show('connection', trouble ? 'Out of date' : 'Live');
  show('notices',
    trouble && h('p', {class: 'notice alarm'}, `${trouble.trim()}.`, lastHeard && [' This is how things were ', h('span', {'aria-live': 'off'}, time(lastHeard)), '.']),
    view.overview?.warnings?.map(warning => h('p', {class: 'notice'}, warning)));
  updateTimes();
  await refreshStory();
}

async function refreshHistory() {
  // If the server is gone, refresh says so.
  const response = await fetch('api/history', {signal: AbortSignal.timeout(40000)}).catch(() => null);
  if (response?.ok) view.change({history: {days: await response.json()}});
  else if (response) view.change({history: {...view.history, trouble: response.status === 403 ? 'You may not list UsageRecords.' : await response.text()}});
}

// repeat waits while the page is hidden.
async function repeat(task, pause) {
  if (document.hidden) await new Promise(resolve => document.addEventListener('visibilitychange', resolve, {once: true}));
  try {
    await task();
  } finally {
    setTimeout(repeat, pause, task, pause);
  }
}

document.getElementById('filter').addEventListener('input', ({target}) => view.change({filter: target.value.trim().toLowerCase(), jobPage: 0, nodePage: 0}));
repeat(refresh, interval);
repeat(refreshHistory, historyInterval);
