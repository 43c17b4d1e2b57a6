// No check of the conformance suite that passes directly may be lost through the gateway, but for those that
// docs/reference/clients-and-servers.md explains.
import assert from 'node:assert/strict';
import { test } from 'node:test';
import { CLIENTS, connect } from '../harness/client.mjs';
import { lost, passed, runSuite } from '../harness/conformance.mjs';
import { CACHE_MODES, startGateway } from '../harness/gateway.mjs';
import { behindHttp2, makeCertificate } from '../harness/http2.mjs';
import { CONFORMANCE_SERVER, EVERYTHING, SERVERS, startServer } from '../harness/servers.mjs';

const [MODERN, LEGACY] = ['2026-07-28', '2025-11-25'];

// The gateway stores a result only while a listen covers it.
const COVERING_FILTER = {
  toolsListChanged: true,
  promptsListChanged: true,
  resourcesListChanged: true,
  resourceSubscriptions: ['test://static-text', 'test://static-binary'],
};

// A bridged call cannot be resumed, so its stream must not say that it can.
const PRIMING = 'server-sse-priming-event';
const RETRY = 'server-sse-retry-field';

// A shared session declares no client capabilities.
const SERVER_REQUESTS = [
  'tools-call-elicitation',
  'tools-call-sampling',
  ...['string', 'integer', 'number', 'enum', 'boolean'].map((type) => `elicitation-sep1034-${type}-default`),
  ...['untitled-single', 'titled-single', 'legacy-enumnames', 'untitled-multi', 'titled-multi'].map(
    (form) => `elicitation-sep1330-${form}`,
  ),
];

// These cannot reach any TLS server: they send cleartext whatever the URL says, or a Host that no certificate has.
const NEEDS_CLEARTEXT = /^(http-header-validation|http-custom-header-server-validation|dns-rebinding-protection):/;

/** Runs the suite directly, and then through a gateway for each case of {settings, cannotPass, hasHttp2, hasTls}. */
async function compare(t, server, revision, cases) {
  const { url } = await startServer(t, server);
  const direct = await runSuite(t, url, revision);
  t.diagnostic(`directly, ${passed(direct).length} of ${direct.size} checks pass`);
  assert(passed(direct).length > 0, 'the suite passed nothing, so there is nothing to compare');
  if (server === CONFORMANCE_SERVER) {
    // Its fixtures give the comparison its reach. It lacks only the tasks extension.
    const failed = [...direct].filter(([key, { status }]) => status === 'FAILURE' && !key.startsWith('tasks-'));
    assert.deepEqual(failed, []);
  }

  for (const { settings, cannotPass = [], hasHttp2, hasTls } of cases) {
    await t.test(JSON.stringify({ ...settings, hasHttp2, hasTls }), async (t) => {
      const peer = hasHttp2 ? await behindHttp2(t, url) : { url };
      const tls = hasTls ? await makeCertificate(t) : undefined;
      const gateway = await startGateway(t, { servers: { peer: { ...peer, ...settings } }, tls });
      if (settings.cache?.mode === 'store') await (await connect(t, CLIENTS.rust, gateway.url)).listen(COVERING_FILTER);
      const indirect = await runSuite(t, gateway.url, revision, tls?.cert);
      t.diagnostic(`through the gateway, ${passed(indirect).length} of ${indirect.size} checks pass`);
      const comparable = new Map([...direct].filter(([key]) => !(hasTls && NEEDS_CLEARTEXT.test(key))));
      const losses = lost(comparable, indirect);
      const ids = Object.keys(losses).map((key) => key.split(' ')[1]);
      assert.deepEqual(ids.sort(), cannotPass.toSorted(), `lost: ${JSON.stringify(losses, null, 2)}`);
    });
  }
}

const inEachCacheMode = (cannotPass) => CACHE_MODES.map((mode) => ({ settings: { cache: { mode } }, cannotPass }));
const relayed = { settings: { legacy_clients: 'relay' } };
const shared = { era: 'legacy', share_session: true, legacy_clients: 'bridge' };

for (const [name, server] of Object.entries({ conformance: CONFORMANCE_SERVER, ...SERVERS })) {
  const otherPaths =
    server === CONFORMANCE_SERVER
      ? [
          { settings: {}, hasHttp2: true },
          { settings: {}, hasTls: true },
        ]
      : [];
  test(`${name} server, ${MODERN}`, (t) => compare(t, server, MODERN, [...inEachCacheMode(), ...otherPaths]));
  // The other servers do not pass these directly.
  const bridged = inEachCacheMode(server === SERVERS.rust ? [PRIMING, RETRY] : []);
  test(`${name} server, ${LEGACY}`, (t) => compare(t, server, LEGACY, [...bridged, relayed, ...otherPaths]));
}

test(`server-everything, ${LEGACY}`, (t) =>
  compare(t, EVERYTHING, LEGACY, [{ settings: {} }, { settings: shared, cannotPass: [PRIMING] }]));

test(`conformance server on a shared session, ${LEGACY}`, (t) =>
  compare(t, CONFORMANCE_SERVER, LEGACY, [{ settings: shared, cannotPass: SERVER_REQUESTS }]));

test(`conformance server with a session for each client, ${LEGACY}`, (t) =>
  compare(t, CONFORMANCE_SERVER, LEGACY, [{ settings: { era: 'legacy', isolate: 'session' } }]));
