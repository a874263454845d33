// Helpers that build the page. Strings only ever become text nodes and attribute values.

// h makes an element. Children may be nested in arrays, and false or missing ones are skipped.
export function h(tag, {style, onclick, ...attributes} = {}, ...children) {
  const element = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (value !== undefined) element.setAttribute(name, value);
  }
  Object.assign(element.style, style);
  if (onclick) element.addEventListener('click', onclick);
  element.append(...flatten(children));
  return element;
}

function flatten(children) {
  return [children].flat(Infinity).filter(child => child || child === 0);
}

// button takes a key by which show finds it again.
export function button(key, onclick, attributes, ...children) {
  return h('button', {type: 'button', 'data-key': key, onclick, ...attributes}, children);
}

const shown = new Map();

// show replaces an element's content unless that would change nothing, and keeps the focus where it was.
export function show(id, ...children) {
  const target = document.getElementById(id);
  const content = h('div', {}, children);
  if (shown.get(id) === content.innerHTML) return;
  shown.set(id, content.innerHTML);
  const hadFocus = target.contains(document.activeElement);
  const key = document.activeElement?.dataset.key;
  target.replaceChildren(...content.childNodes);
  updateTimes(target);
  if (hadFocus && !focus(key, target)) document.getElementById(`${id}-title`)?.focus({preventScroll: true});
}

export function focus(key, within = document) {
  const element = key && within.querySelector(`[data-key="${CSS.escape(key)}"]`);
  element?.focus({preventScroll: true});
  return Boolean(element);
}

// table right-aligns the columns whose heading starts with #.
export function table(headings, rows) {
  const align = i => headings[i].startsWith('#') ? 'number' : undefined;
  return h('table', {},
    h('thead', {}, h('tr', {}, headings.map((heading, i) => h('th', {scope: 'col', class: align(i)}, heading.replace('#', ''))))),
    h('tbody', {}, rows.map(row => h('tr', {}, row.map((cell, i) => h('td', {class: align(i)}, cell))))));
}

export const quiet = (...children) => h('span', {class: 'quiet'}, children);
export const empty = text => h('p', {class: 'quiet'}, text);
export const number = n => n.toLocaleString('en', {maximumFractionDigits: 2});
export const plural = (n, noun) => `${number(n)} ${noun}${n === 1 ? '' : 's'}`;
export const sum = (items, amount) => items.reduce((total, item) => total + amount(item), 0);

// time shows a moment as an age, as "ago" or as "in". updateTimes fills in its text.
export function time(at, form = 'ago') {
  return h('time', {datetime: at, 'data-form': form, title: new Date(at).toLocaleString()});
}

export function updateTimes(within = document) {
  for (const element of within.querySelectorAll('time')) {
    const seconds = (Date.now() - Date.parse(element.dateTime)) / 1000;
    const text = {age: span(seconds), ago: `${span(seconds)} ago`, in: seconds < 0 ? `in ${span(-seconds)}` : 'any moment'}[element.dataset.form];
    if (element.textContent !== text) element.textContent = text;
  }
}

function span(seconds) {
  const minutes = Math.floor(seconds / 60), hours = Math.floor(minutes / 60);
  if (minutes < 1) return `${Math.max(0, Math.floor(seconds))}s`;
  if (hours < 1) return `${minutes}m`;
  return hours < 48 ? `${hours}h ${minutes % 60}m` : `${Math.floor(hours / 24)}d`;
}

// paged returns one page of the items, and the buttons that turn it.
export function paged(name, items, size, page, turnTo) {
  const last = Math.max(0, Math.ceil(items.length / size) - 1);
  const current = Math.min(page, last), start = current * size;
  const turn = (label, to) => button(`${name} ${label}`, () => turnTo(Math.max(0, Math.min(to, last))), {'aria-disabled': to < 0 || to > last}, label);
  const pager = last > 0 && h('div', {class: 'pager'},
    quiet(`${number(start + 1)}–${number(Math.min(start + size, items.length))} of ${number(items.length)}`),
    turn('Previous', current - 1), turn('Next', current + 1));
  return [items.slice(start, start + size), pager];
}
