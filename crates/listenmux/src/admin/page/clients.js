// Who is connected, and who holds what. The gateway looks at every stream for this, so it is asked only while the view is open.

import {
  actionButton,
  ago,
  counted,
  date,
  duration,
  element,
  get,
  keepingFocus,
  number,
  part,
  pill,
  quiet,
  section,
  serverLink,
  show,
  table,
} from './dom.js';

/** @import { Child } from './dom.js' */

/**
 * @typedef {{count: number, sample: string[]}} Keys
 * @typedef {{id: string, server: string, subject: string | null}} Held
 * @typedef {Held & {client: string, address: string, opened_at: number}} Holder
 * @typedef {Holder & {subscriptions: Keys, has_stream: boolean, calls_in_flight: number}} Session
 *
 * @typedef {object} Progress
 * @property {'listen' | 'legacy' | 'relayed'} kind
 * @property {Keys} honoured
 * @property {Keys} not_honoured
 * @property {number | null} delivered_at
 * @property {number | null} deliveries
 * @property {number} pending
 * @property {boolean} is_behind
 * @property {number | null} stalled_since
 * @property {number | null} ended_at
 * @property {string | null} ending
 *
 * @typedef {Holder & Progress} Stream
 * @typedef {Held & {event: string, receiver: string | null, expires_at: number}} Subscription
 * @typedef {Held & {kind: string, started_at: number, idle_since: number | null, calls: number}} Instance
 *
 * @typedef {object} Link
 * @property {string} id
 * @property {string} server
 * @property {string | null} subject
 * @property {string | null} name
 * @property {string} issuer
 * @property {string[]} scopes
 * @property {number} linked_at
 *
 * @typedef {object} TurnedAway
 * @property {string} server
 * @property {'stream' | 'call'} kind
 * @property {string | null} subject
 * @property {string} client
 * @property {string} address
 * @property {string} reason
 * @property {string | null} limit
 * @property {string | null} message
 * @property {Keys} asked
 * @property {number} count
 * @property {number} at
 *
 * @typedef {object} Found
 * @property {number} now
 * @property {boolean} can_end
 * @property {number} stream_count
 * @property {Stream[]} streams
 * @property {Stream[]} ended
 * @property {TurnedAway[]} turned_away
 * @property {number} session_count
 * @property {Session[]} sessions
 * @property {number} subscription_count
 * @property {Subscription[]} subscriptions
 * @property {number} instance_count
 * @property {Instance[]} instances
 * @property {number} link_count
 * @property {Link[]} links
 * @property {Record<string, string>} incomplete
 */

/** @type {Record<string, string>} */
const ENDINGS = {
  closed: 'the connection closed',
  session: 'its session ended, or opened another',
  operator: 'an operator ended it',
};

/** @type {Record<string, string>} */
const REFUSALS = {
  forbidden: 'the access rules forbid it',
  unknown_prefix: "no URI has a member's prefix, as in SERVER+URI",
  not_offered: 'the server reports changes to none of it',
};

const REFRESH_MS = 2000;
/** Where a search takes long, the view waits this many times as long before the next. */
const REST_FACTOR = 10;
const MAX_REST_MS = 30_000;

let latestSearch = 0;

/** @type {(holder: Pick<Holder, 'subject' | 'client' | 'address'>) => HTMLElement} */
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

/** @type {(title: string, count: number, labels: string[], rows: Child[][]) => HTMLElement} */
function listView(title, count, labels, rows) {
  const rest = count > rows.length ? `These are ${number(rows.length)} of them. Narrow the search to see others.` : '';
  return section(title, rows.length > 0 ? table(labels, rows) : quiet('None.'), quiet(rest));
}

/** @type {(subject: string | null, name?: string | null) => HTMLElement} */
const userView = (subject, name) =>
  element('div', 'holder', subject ? element('strong', 'words', subject) : quiet('no subject'), name ?? '');

/**
 * The last cell of a row, if the gateway takes changes.
 * @param {Found} found
 * @param {string} kind
 * @param {{id: string, server: string | null, subject: string | null}} held
 */
function endCells({ can_end }, kind, { id, server, subject }) {
  const what = `the ${kind}${subject ? ` of ${subject}` : ''}${server ? ` at ${server}` : ''}`;
  return can_end ? [actionButton({ label: 'End', what, done: 'Ended' }, { action: `end_${kind}`, id })] : [];
}

/** @type {(found: Found, labels: string[]) => string[]} */
const withAction = ({ can_end }, labels) => (can_end ? [...labels, 'Action'] : labels);

/**
 * Most gateways have none of these, so an empty list is left out.
 * @param {Found} found
 */
function holdingViews(found) {
  const { now } = found;
  const subscriptions = found.subscriptions.map((subscription) => [
    userView(subscription.subject),
    serverLink(subscription.server),
    element('code', '', subscription.event),
    element('code', '', subscription.receiver ?? ''),
    duration(subscription.expires_at - now),
    ...endCells(found, 'subscription', subscription),
  ]);
  const instances = found.instances.map((instance) => [
    userView(instance.subject),
    serverLink(instance.server),
    instance.kind,
    duration(now - instance.started_at),
    instance.idle_since ? ago(instance.idle_since, now) : 'in use',
    number(instance.calls),
    ...endCells(found, 'instance', instance),
  ]);
  const links = found.links.map((link) => [
    userView(link.subject, link.name === link.subject ? null : link.name),
    serverLink(link.server),
    element('code', '', link.issuer),
    element('code', '', link.scopes.join(' ')),
    ago(link.linked_at, now),
    ...endCells(found, 'link', link),
  ]);
  /** @type {(noun: string, count: number, labels: string[], rows: Child[][]) => HTMLElement[]} */
  const views = (noun, count, labels, rows) =>
    count > 0 ? [listView(counted(count, noun), count, withAction(found, ['User', 'Server', ...labels]), rows)] : [];
  return [
    ...views('webhook subscription', found.subscription_count, ['Event', 'Receiver', 'Expires in'], subscriptions),
    ...views('instance', found.instance_count, ['Kind', 'Age', 'Last used', 'Calls'], instances),
    ...views('linked account', found.link_count, ['Issuer', 'Scopes', 'Linked'], links),
  ];
}

/** @param {Found} found */
function turnedAwayView({ turned_away, now }) {
  const rows = turned_away.map((one) => [
    holderView(one),
    serverLink(one.server),
    one.asked.count > 0 ? element('ul', 'keys', ...keyViews(one.asked)) : `a ${one.kind}`,
    element(
      'div',
      'holder',
      REFUSALS[one.reason] ?? one.reason.replaceAll('_', ' '),
      quiet(one.limit ?? one.message ?? ''),
    ),
    number(one.count),
    ago(one.at, now),
  ]);
  return listView('Turned away', 0, ['Client', 'Server', 'Asked for', 'Reason', 'Times', 'Last'], rows);
}

/** @param {Found} found */
function foundViews(found) {
  const { now, stream_count, streams, ended, session_count, sessions } = found;
  /** @type {(stream: Stream) => Child[]} */
  const cells = (stream) => [
    holderView(stream),
    serverLink(stream.server),
    askedView(stream),
    duration((stream.ended_at ?? now) - stream.opened_at),
    stream.deliveries === null ? '–' : number(stream.deliveries),
    stream.delivered_at ? ago(stream.delivered_at, now) : quiet(stream.kind === 'relayed' ? 'not known' : 'none'),
  ];
  const labels = ['Client', 'Server', 'Asked for', 'Age', 'Deliveries', 'Last delivery'];
  const openRows = streams.map((stream) => [
    ...cells(stream),
    pendingView(stream, now),
    ...endCells(found, 'stream', stream),
  ]);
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
    ...endCells(found, 'session', session),
  ]);
  return [
    element('p', 'quiet', `As of ${date(now)}.`, found.can_end ? '' : ' Set admin_token to end any of these.'),
    ...Object.entries(found.incomplete).map(([list, cause]) =>
      element('p', 'notice warn', `There may be more ${list}: ${cause}`),
    ),
    listView(counted(stream_count, 'open stream'), stream_count, withAction(found, [...labels, 'Pending']), openRows),
    listView(
      counted(session_count, 'legacy session'),
      session_count,
      withAction(found, ['Client', 'Server', 'Subscriptions', 'Age', 'Stream', 'Calls']),
      sessionRows,
    ),
    ...holdingViews(found),
    turnedAwayView(found),
    listView('Recently ended', 0, [...labels, 'Ended'], endedRows),
  ];
}

/**
 * Shows what matches, and keeps that fresh until the next search or another view.
 * @param {URLSearchParams} query
 */
export async function showClients(query) {
  for (const search = ++latestSearch; search === latestSearch && !part('clients-view').hidden;) {
    const began = Date.now();
    const response = await get(`clients.json?${query}`);
    const body = await response?.json().catch(() => undefined);
    if (search !== latestSearch) return;
    const problem = body?.error?.message ?? 'The gateway does not answer.';
    const views = response?.ok && body ? foundViews(body) : [element('p', 'notice warn', problem)];
    keepingFocus(() => show(part('found'), views));
    const rest = response?.ok ? Math.min(MAX_REST_MS, REST_FACTOR * (Date.now() - began)) : 0;
    await new Promise((resolve) => setTimeout(resolve, Math.max(REFRESH_MS, rest)));
  }
}
