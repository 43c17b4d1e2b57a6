// Users keep their identity and share one listen, with a real SDK server and a real OAuth provider.
import assert from 'node:assert/strict';
import { connect } from 'node:http2';
import { test } from 'node:test';
import { logIn } from '../harness/application.mjs';
import { connectEmbedded } from '../harness/embedded.mjs';
import { freeAddress, startGateway } from '../harness/gateway.mjs';
import { startGuardedServer } from '../harness/guarded_server.mjs';
import { eventually, inRepository, Program } from '../harness/program.mjs';
import { BACKEND, GATEWAY_CLIENT, SHORT_SECONDS, startProvider } from '../harness/provider.mjs';
import { SERVERS, startServer } from '../harness/servers.mjs';

const URI = 'file:///a';
const VERSION = '2026-07-28';

/** Sends a request as a user. `said(text)` resolves once the answer so far has that text. */
function send(connection, user, method, params) {
  const _meta = { 'io.modelcontextprotocol/protocolVersion': VERSION, 'io.modelcontextprotocol/clientCapabilities': {} };
  const request = connection.request({
    ':method': 'POST',
    ':path': '/mcp',
    authorization: `Bearer ${user}`,
    accept: 'application/json, text/event-stream',
    'content-type': 'application/json',
    'mcp-protocol-version': VERSION,
    'mcp-method': method,
    ...(params.name && { 'mcp-name': params.name }),
  });
  request.end(JSON.stringify({ jsonrpc: '2.0', id: 1, method, params: { ...params, _meta } }));
  const chunks = request.setEncoding('utf8')[Symbol.asyncIterator]();
  let answer = '';
  return async function said(text) {
    while (!answer.includes(text)) {
      const { value, done } = await chunks.next();
      assert(!done, `${user} expected ${text} in ${answer}`);
      answer += value;
    }
  };
}

test('5,000 users with tokens of their own share one listen on a server that allows 1,024', async (t) => {
  const server = await startGuardedServer(t, (token) => (/^(user-|watcher)/.test(token) ? { name: token } : undefined));
  const listen_as = { headers: { authorization: 'Bearer watcher' } };
  const limits = { ack_timeout: '2m' }; // They all come at once, and the server takes a few hundred a second.
  const gateway = await startGateway(t, { limits, servers: { docs: { url: server.url, listen_as } } });
  const connections = Array.from({ length: 50 }, () => connect(gateway.origin).on('error', () => {}));
  t.after(() => connections.forEach((connection) => connection.destroy()));
  const users = Array.from({ length: 5000 }, (_, index) => [connections[index % 50], `user-${index}`]);

  const filter = { notifications: { resourceSubscriptions: [URI] } };
  const streams = users.map(([connection, user]) => send(connection, user, 'subscriptions/listen', filter));
  await Promise.all(streams.map((said) => said('subscriptions/acknowledged')));
  await eventually(() => assert.deepEqual(server.listeners(), ['watcher']));
  // The server may see a new check open a moment before it sees the last one close.
  t.diagnostic(`at most ${server.counts.mostListens} listens were open`);
  assert(server.counts.mostListens <= 2 * 32 + 1);

  server.notify.resourceUpdated(URI);
  await Promise.all(streams.map((said) => said('resources/updated')));
  const waiting = users.values();
  const callInTurn = async () => {
    for (const [connection, user] of waiting) await send(connection, user, 'tools/call', { name: 'whoami' })(`"${user}"`);
  };
  await Promise.all(connections.map(callInTurn));
  await send(connections[0], 'stranger', 'subscriptions/listen', filter)('"error"');
});

/** Two routes, each an OAuth resource of its own. */
async function startRoutes(t, auth, entry) {
  const bind = await freeAddress();
  const servers = { docs: entry, code: entry };
  const gateway = await startGateway(t, { bind, public_url: `http://${bind}`, auth, servers });
  return { gateway, docs: `${gateway.origin}/mcp/docs`, code: `${gateway.origin}/mcp/code` };
}

const introspecting = (issuer) => ({
  introspection: { url: `${issuer}/token/introspection`, ...GATEWAY_CLIENT, issuer, scopes: ['mcp'] },
});

for (const format of ['jwt', 'opaque']) {
  test(`a client logs in for one route, and its ${format} token is refused on another`, async (t) => {
    const [{ issuer }, { url }] = await Promise.all([startProvider(t, format), startServer(t, SERVERS.typescript)]);
    const auth = format === 'jwt' ? { jwt: { issuer, scopes: ['mcp'] } } : introspecting(issuer);
    const { docs, code } = await startRoutes(t, auth, { url });
    const authProvider = await logIn(t, docs);
    const { client } = await connectEmbedded(t, docs, { authProvider });
    assert((await client.listTools()).tools.length > 0);
    const headers = { authorization: `Bearer ${authProvider.tokens().access_token}` };
    assert.equal((await fetch(code, { method: 'POST', headers })).status, 401);
  });
}

for (const [name, entryWith, caller, listener] of [
  ['client credentials', (grant) => ({ credential: { client_credentials: grant } }), 'gateway', 'gateway'],
  ['an exchange', (grant) => ({ credential: { exchange: grant } }), 'ada', 'ada'],
  [
    'an exchange under listen_as',
    (grant) => ({ credential: { exchange: grant }, listen_as: { credential: { client_credentials: grant } } }),
    'ada',
    'gateway',
  ],
]) {
  test(`tokens of ${SHORT_SECONDS} s from ${name} are renewed with no gap and no failed call`, async (t) => {
    const { issuer, holderOf } = await startProvider(t, 'opaque');
    const server = await startGuardedServer(t, holderOf);
    const grant = { token_url: `${issuer}/token`, ...GATEWAY_CLIENT, scopes: ['mcp'], resource: BACKEND };
    const { gateway, docs } = await startRoutes(t, introspecting(issuer), { url: server.url, ...entryWith(grant) });
    const { client, updates } = await connectEmbedded(t, docs, { authProvider: await logIn(t, docs) });
    await client.listen({ resourceSubscriptions: [URI] });

    const end = Date.now() + 2.5 * SHORT_SECONDS * 1000;
    // The events are paced, since a listen that is never quiet is handed over with a repair.
    while (Date.now() < end) {
      const [heard, nextEvent] = [updates.length, Date.now() + 400];
      server.notify.resourceUpdated(URI);
      while (Date.now() < nextEvent) assert.equal((await client.callTool({ name: 'whoami' })).content[0].text, caller);
      await eventually(() => assert(updates.length > heard));
    }
    assert.deepEqual([...new Set(server.listeners())], [listener]);
    assert.equal(server.counts.rejected, 0);
    assert.equal(await gateway.metric('listenmux_gaps_total'), 0);
  });
}

test('a forbidden call leaves a Python 1.x client its session', async (t) => {
  const { url } = await startServer(t, SERVERS.typescript);
  const gateway = await startGateway(t, { servers: { docs: { url, access: [{ deny: true, tools: ['touch'] }] } } });
  const python = ['.venv/bin/python', 'py1_client.py'].map((path) => inRepository(`interop/legacy/${path}`));
  const said = await new Program(t, [...python, gateway.url, 'touch', 'change_tools']).succeed();
  assert.deepEqual(said.trim().split('\n'), ['this request is not allowed', 'ok']);
});
