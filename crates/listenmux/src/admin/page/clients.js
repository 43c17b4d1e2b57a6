// Who is connected. The gateway looks at every stream for this, so it is asked only when the operator asks.

import {
  ago,
  counted,
  date,
  duration,
  element,
  get,
  number,
  part,
  pill,
  quiet,
  section,
  serverLink,
  show,
  table,
} from './dom.js';

/**
 * @typedef {{count: number, sample: string[]}} Keys
 * @typedef {{server: string, subject: string | null, client: string, address: string, opened_at: number}} Holder
 * @typedef {Holder & {subscriptions: Keys, has_stream: boolean, calls_in_flight: number}} Session
 *
 * @typedef {object} Progress
 * @property {'listen' | 'legacy' | 'relayed'} kind
 * @property {Keys} honoured
 * @property {Keys} not_honoured
 * @property {number | null} delivered_at
 * @property {number} pending
 * @property {boolean} is_behind
 * @property {number | null} stalled_since
 * @property {number | null} ended_at
 * @property {string | null} ending
 *
 * @typedef {Holder & Progress} Stream
 * @typedef {{now: number, stream_count: number, streams: Stream[], ended: Stream[], session_count: number, sessions: Session[]}} Found
 */

/** @type {Record<string, string>} */
const ENDINGS = { closed: 'the connection closed', session: 'its session ended, or opened another' };

let latestSearch = 0;

/** @type {(holder: Holder) => HTMLElement} */
function holderView({ subject, client, address }) {
  const lines = [subject && element('strong', '', subject), element('span', '', client || 'no name'), quiet(address)];
  return element('div', 'holder', ...lines.map((line) => line || ''));
}

/** @type {(keys: Keys, tone?: string) => HTMLElement[]} */
function keyViews({ count, sample }, tone = '') {
  const items = sample.map((key) =>
    element('li', `key ${tone}`, element('code', '', key), tone && quiet('not honoured')),
  );
  const more = `and ${number(count - sample.length)} more${tone && ' not honoured'}`;
  return count > sample.length ? [...items, element('li', 'quiet', more)] : items;
}

/** @type {(stream: Stream) => HTMLElement} */
const askedView = ({ kind, honoured, not_honoured }) =>
  kind === 'relayed'
    ? quiet('relayed as it is')
    : element('ul', 'keys', ...keyViews(honoured), ...keyViews(not_honoured, 'warn'));

/** @type {(stream: Stream, now: number) => HTMLElement | string} */
function pendingView({ pending, is_behind, stalled_since }, now) {
  const amount = is_behind ? 'many' : number(pending);
  return stalled_since ? pill('bad', `${amount}, not read for ${duration(now - stalled_since)}`) : amount;
}

/** @type {(title: string, count: number, labels: string[], rows: import('./dom.js').Child[][]) => HTMLElement} */
function listView(title, count, labels, rows) {
  const rest = count > rows.length ? `These are ${number(rows.length)} of them. Narrow the search to see others.` : '';
  return section(title, rows.length > 0 ? table(labels, rows) : quiet('None.'), quiet(rest));
}

/** @param {Found} found */
function foundViews({ now, stream_count, streams, ended, session_count, sessions }) {
  /** @type {(stream: Stream) => import('./dom.js').Child[]} */
  const cells = (stream) => [
    holderView(stream),
    serverLink(stream.server),
    askedView(stream),
    duration((stream.ended_at ?? now) - stream.opened_at),
    stream.delivered_at ? ago(stream.delivered_at, now) : quiet(stream.kind === 'relayed' ? 'not known' : 'none'),
  ];
  const labels = ['Client', 'Server', 'Asked for', 'Age', 'Last delivery'];
  const openRows = streams.map((stream) => [...cells(stream), pendingView(stream, now)]);
  const endedRows = ended.map((stream) => {
    const ending = stream.ending ?? '';
    return [
      ...cells(stream),
      element('div', 'holder', ENDINGS[ending] ?? ending.replaceAll('_', ' '), ago(stream.ended_at ?? now, now)),
    ];
  });
  const sessionRows = sessions.map((session) => [
    holderView(session),
    serverLink(session.server),
    element('ul', 'keys', ...keyViews(session.subscriptions)),
    duration(now - session.opened_at),
    session.has_stream ? 'open' : pill('warn', 'none here'),
    number(session.calls_in_flight),
  ]);
  return [
    element('p', 'quiet', `As of ${date(now)}.`),
    listView(counted(stream_count, 'open stream'), stream_count, [...labels, 'Pending'], openRows),
    listView(
      counted(session_count, 'legacy session'),
      session_count,
      ['Client', 'Server', 'Subscriptions', 'Age', 'Stream', 'Calls'],
      sessionRows,
    ),
    listView('Recently ended', 0, [...labels, 'Ended'], endedRows),
  ];
}

/** @param {URLSearchParams} query */
export async function showClients(query) {
  const search = ++latestSearch;
  const response = await get(`clients.json?${query}`);
  const body = await response?.json().catch(() => undefined);
  if (search !== latestSearch) return;
  const problem = body?.error?.message ?? 'The gateway does not answer.';
  show(part('found'), response?.ok && body ? foundViews(body) : [element('p', 'notice warn', problem)]);
}
