// Draws status.json once a second. URIs come from clients, so data enters the page only as text nodes.

/**
 * @typedef {{list?: string, uri?: string, streams: number}} Key
 * @typedef {{scope: number, streams: number, listens: number, in_gap: boolean, key_count: number, keys: Key[]}} Union
 * @typedef {{at: number, kind: 'gap' | 'shed', reason: string, count: number}} Incident
 * @typedef {{name: string, used: number, limit: number}} Limit
 *
 * @typedef {object} Server
 * @property {string} name
 * @property {'server' | 'group'} kind
 * @property {string[]} members
 * @property {{up: number, total: number} | null} endpoints
 * @property {'listening' | 'connecting' | 'gap' | 'idle'} state
 * @property {string} sharing
 * @property {number} streams
 * @property {number} listens
 * @property {number} scopes
 * @property {number} keys
 * @property {number} gap_age_seconds
 * @property {number} events_total
 * @property {number} deliveries_total
 * @property {number} calls_total
 * @property {Record<string, number>} gaps_total
 * @property {Record<string, number>} sheds_total
 * @property {Incident[]} incidents
 * @property {Union[]} unions
 *
 * @typedef {object} Report
 * @property {string} version
 * @property {number} now
 * @property {number} uptime_seconds
 * @property {boolean} ready
 * @property {{ok: boolean, loaded_at: number}} reload
 * @property {Limit[]} limits
 * @property {{size: number, kinds: {kind: string, used: number, refusals_total: number}[]}} budget
 * @property {Server[]} servers
 *
 * @typedef {Record<'streams' | 'listens' | 'events' | 'deliveries' | 'calls', number>} Sample the last three are rates
 * @typedef {Node | string} Child
 */

const POLL_MS = 1000;
const TIMEOUT_MS = 5000;
const CHART_SAMPLES = 60;
const SHOWN_INCIDENTS = 12;
const STATE_TONES = { listening: 'good', connecting: 'warn', gap: 'bad', idle: 'neutral' };

/** @type {Sample[]} */
const totals = [];
/** @type {Map<string, ServerCard>} */
let cards = new Map();
/** @type {Report | undefined} */
let previous;

/** @type {(values: number[]) => number} */
const sum = (values) => values.reduce((total, value) => total + value, 0);

/** @type {(value: number) => string} */
const number = (value) =>
  value.toLocaleString('en', {
    notation: value < 1e6 ? 'standard' : 'compact',
    maximumFractionDigits: value < 10 || value >= 1e6 ? 1 : 0,
  });

/** @type {(count: number, noun: string) => string} */
const counted = (count, noun) => `${number(count)} ${noun}${count === 1 ? '' : 's'}`;

/** @type {(value: number) => string} */
const bytes = (value) => (value < 2 ** 30 ? `${number(value / 2 ** 20)} MiB` : `${number(value / 2 ** 30)} GiB`);

/** @param {number} seconds */
function duration(seconds) {
  if (seconds < 120) return `${Math.max(0, Math.floor(seconds))} s`;
  if (seconds < 7200) return `${Math.floor(seconds / 60)} min`;
  return seconds < 172_800 ? `${Math.floor(seconds / 3600)} h` : `${Math.floor(seconds / 86_400)} days`;
}

/** @type {(tag: string, className: string, ...children: Child[]) => HTMLElement} */
function element(tag, className, ...children) {
  const made = document.createElement(tag);
  made.className = className;
  for (const child of children) {
    made.append(typeof child === 'string' ? Object.assign(new Text(), { textContent: child }) : child);
  }
  return made;
}

/** @type {(text: string) => HTMLElement} */
const quiet = (text) => element('span', 'quiet', text);

/** @type {(tone: string, text: string) => HTMLElement} */
const pill = (tone, text) => element('span', `pill ${tone}`, text);

/** @type {(id: string) => HTMLElement} */
const part = (id) => /** @type {HTMLElement} */ (document.getElementById(id));

/**
 * Makes `parent` show `children`, changing only what differs, so that selected text stays selected.
 * @param {Node} parent
 * @param {Node[]} children
 */
function show(parent, children) {
  children.forEach((child, index) => {
    const shown = parent.childNodes[index];
    if (!shown) parent.appendChild(child);
    else if (shown.cloneNode().isEqualNode(child.cloneNode())) show(shown, [...child.childNodes]);
    else shown.replaceWith(child);
  });
  while (parent.childNodes.length > children.length) parent.lastChild?.remove();
}

/** @type {(history: Sample[], sample: Sample) => void} */
function remember(history, sample) {
  if (history.push(sample) > CHART_SAMPLES) history.shift();
}

/**
 * An area chart from zero, with the newest value at the right.
 * @param {Sample[]} history
 * @param {keyof Sample} field
 */
function chart(history, field) {
  /** @type {(tag: string, attributes: Record<string, string>) => SVGElement} */
  const shape = (tag, attributes) => {
    const made = document.createElementNS('http://www.w3.org/2000/svg', tag);
    for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
    return made;
  };
  const values = history.map((sample) => sample[field]);
  const [peak, right, left] = [Math.max(...values), CHART_SAMPLES - 1, CHART_SAMPLES - values.length];
  const points = values.map((value, index) => `${left + index},${100 - (90 * value) / (peak || 1)}`).join(' ');
  const title = shape('title', {});
  title.textContent = `${field} in the last minute: at most ${number(peak)}`;
  const svg = shape('svg', { class: 'chart', role: 'img', viewBox: `0 0 ${right} 100`, preserveAspectRatio: 'none' });
  svg.append(title, shape('polygon', { points: `${left},100 ${points} ${right},100` }), shape('polyline', { points }));
  return svg;
}

/** @type {(server: Server, now: number) => Sample} */
function sampleOf(server, now) {
  const before = previous?.servers.find(({ name }) => name === server.name);
  const seconds = now - (previous?.now ?? now);
  // Counters start again from zero when the gateway restarts.
  /** @type {(counter: 'events_total' | 'deliveries_total' | 'calls_total') => number} */
  const rate = (counter) => (before && seconds > 0 ? Math.max(0, server[counter] - before[counter]) / seconds : 0);
  return {
    streams: server.streams,
    listens: server.listens,
    events: rate('events_total'),
    deliveries: rate('deliveries_total'),
    calls: rate('calls_total'),
  };
}

/** @param {Union} union */
function unionView({ scope, streams, listens, in_gap, key_count, keys }) {
  const facts = [counted(streams, 'stream'), counted(listens, 'listen'), counted(key_count, 'key')].join(' · ');
  const heading = element('p', 'heading', `Scope ${scope}`, quiet(facts), in_gap ? pill('bad', 'in a gap') : '');
  const items = keys.map(({ list, uri, streams }) =>
    element('li', list ? 'key list' : 'key', element('code', '', list ?? uri ?? ''), quiet(number(streams))),
  );
  if (key_count > keys.length) items.push(element('li', 'quiet', `and ${number(key_count - keys.length)} more`));
  return element('div', 'union', heading, element('ul', 'keys', ...items));
}

/** @param {{up: number, total: number}} endpoints */
function endpointsView({ up, total }) {
  const tone = up === 0 ? 'bad' : up < total ? 'warn' : 'good';
  return pill(tone, `${number(up)} of ${counted(total, 'endpoint')} up`);
}

/**
 * A group has no gap while a member is absent, so its card must show whose changes its clients are missing.
 * @param {Server} member
 */
const memberView = ({ name, state }) => (state === 'gap' ? pill('bad', `${name} is in a gap`) : quiet(name));

/** Lives as long as its server, to keep the chart's history and whether the unions are open. */
class ServerCard {
  /** @type {Sample[]} */
  #history = [];
  #overview = element('div', '');
  #summary = element('summary', '');
  #unions = element('div', '');
  #details = /** @type {HTMLDetailsElement} */ (element('details', '', this.#summary, this.#unions));
  root = element('article', '', this.#overview, this.#details);

  /** @param {boolean} isOpen */
  constructor(isOpen) {
    this.#details.open = isOpen;
  }

  /**
   * @param {Server} server
   * @param {Sample} sample
   * @param {Server[]} members
   */
  update(server, sample, members) {
    remember(this.#history, sample);
    const { name, kind, endpoints, state, unions, scopes } = server;
    this.root.className = state === 'gap' ? 'card server bad' : 'card server';
    this.root.ariaLabel = name;
    const heading = element(
      'div',
      'heading',
      element('h3', '', name),
      pill(STATE_TONES[state], state === 'gap' ? `in a gap for ${duration(server.gap_age_seconds)}` : state),
      kind === 'server' ? '' : pill('neutral', kind),
      endpoints ? endpointsView(endpoints) : '',
      ...(kind === 'group' ? members.map(memberView) : [quiet(server.sharing)]),
    );
    const figures = Object.entries({
      Streams: sample.streams,
      Listens: sample.listens,
      'Events/s': sample.events,
      'Deliveries/s': sample.deliveries,
      'Calls/s': sample.calls,
      Gaps: sum(Object.values(server.gaps_total)),
      Sheds: sum(Object.values(server.sheds_total)),
    }).map(([label, value]) => element('div', '', element('dt', '', label), element('dd', '', number(value))));
    const overview = element('div', 'overview', element('dl', '', ...figures), chart(this.#history, 'streams'));
    show(this.#overview, [heading, overview]);

    this.#details.hidden = unions.length === 0;
    this.#summary.textContent = `${counted(server.keys, 'key')} in ${counted(scopes, 'union')}`;
    const views = unions.map(unionView);
    if (scopes > unions.length) views.push(element('p', 'union quiet', `and ${number(scopes - unions.length)} more`));
    show(this.#unions, views);
  }
}

/** @param {Sample[]} samples */
function showTotals(samples) {
  /** @type {(field: keyof Sample) => number} */
  const total = (field) => sum(samples.map((sample) => sample[field]));
  const [streams, listens, events] = [total('streams'), total('listens'), total('events')];
  remember(totals, { streams, listens, events, deliveries: total('deliveries'), calls: total('calls') });
  /** @type {(label: string, field: keyof Sample, note: string) => HTMLElement} */
  const tile = (label, field, note) => {
    const figure = element('div', 'spread', element('strong', '', number(total(field))), quiet(note));
    return element('div', `card total ${field}`, quiet(label), figure, chart(totals, field));
  };
  show(part('totals'), [
    tile('Client streams', 'streams', ''),
    tile('Upstream listens', 'listens', listens > 0 ? `${counted(streams / listens, 'stream')} each` : ''),
    tile('Deliveries a second', 'deliveries', events > 0 ? `from ${counted(events, 'event')}` : ''),
    tile('Calls a second', 'calls', ''),
  ]);
}

/** @type {(name: string, note: string, share: number) => HTMLElement} */
function meter(name, note, share) {
  const bar = element('div', share >= 0.9 ? 'bad' : share > 0.8 ? 'warn' : '');
  bar.style.width = `${100 * Math.min(1, share)}%`;
  return element('div', '', element('div', 'spread', name, quiet(note)), element('div', 'meter', bar));
}

/** @param {Limit} limit */
function limitView({ name, used, limit }) {
  const format = name === 'memory' || name.endsWith('_bytes') ? bytes : number;
  return meter(name.replace('_', ' '), `${format(used)} of ${format(limit)}`, used / limit);
}

/** @param {Report['budget']} budget */
const budgetViews = ({ size, kinds }) =>
  kinds.map(({ kind, used, refusals_total }) => {
    const refused = refusals_total > 0 ? ` · ${number(refusals_total)} refused` : '';
    return meter(kind, bytes(used) + refused, used / size);
  });

/** @param {Report} report */
function showIncidents({ servers, now }) {
  const all = servers.flatMap(({ name, incidents }) => incidents.map((incident) => ({ name, ...incident })));
  const newest = all.sort((a, b) => b.at - a.at).slice(0, SHOWN_INCIDENTS);
  const items = newest.map(({ name, at, kind, reason, count }) => {
    const time = element('time', 'quiet', `${duration(now - at)} ago`);
    time.title = new Date(at * 1000).toLocaleString();
    const heading = element('div', 'heading', pill(kind === 'gap' ? 'bad' : 'warn', kind), name, time);
    const detail = `${counted(count, kind === 'gap' ? 'listen' : 'stream')}: ${reason.replaceAll('_', ' ')}`;
    return element('li', '', heading, quiet(detail));
  });
  show(part('incidents'), items.length > 0 ? items : [element('li', 'quiet', 'None since start-up.')]);
}

/** @type {(tone: string, state: string, notice?: string) => void} */
function showState(tone, state, notice) {
  show(part('state'), [pill(tone, state)]);
  show(part('notice'), notice ? [element('p', 'notice bad', notice)] : []);
  document.querySelector('main')?.classList.toggle('stale', state === 'unreachable');
}

/** @param {Report} report */
function render(report) {
  const { now, ready, reload, servers } = report;
  const refused = 'The last reload was refused, so the old configuration is in force. The log says why.';
  showState(ready ? 'good' : 'warn', ready ? 'ready' : 'draining', reload.ok ? undefined : refused);
  const [up, loaded] = [duration(report.uptime_seconds), duration(now - reload.loaded_at)];
  part('about').textContent = `${report.version} · up ${up} · config loaded ${loaded} ago`;

  const samples = servers.map((server) => sampleOf(server, now));
  cards = new Map(servers.map(({ name }) => [name, cards.get(name) ?? new ServerCard(servers.length === 1)]));
  servers.forEach((server, index) => {
    const members = servers.filter(({ name }) => server.members.includes(name));
    cards.get(server.name)?.update(server, samples[index], members);
  });
  const [list, roots] = [part('servers'), [...cards.values()].map(({ root }) => root)];
  const isSame = list.children.length === roots.length && roots.every((root, index) => root === list.children[index]);
  if (!isSame) list.replaceChildren(...roots);

  showTotals(samples);
  show(part('limits'), report.limits.map(limitView));
  show(part('budget'), budgetViews(report.budget));
  showIncidents(report);
  previous = report;
}

async function poll() {
  /** @type {Report | undefined} */
  const report = await fetch('status.json', { signal: AbortSignal.timeout(TIMEOUT_MS) })
    .then((response) => (response.ok ? response.json() : undefined))
    .catch(() => undefined);
  setTimeout(poll, POLL_MS);
  if (report) render(report);
  else showState('bad', 'unreachable', 'The gateway does not answer. These are the last figures that it gave.');
}

poll();
