// Replicas that share their state through Valkey need no affinity.

import assert from 'node:assert/strict';
import { join } from 'node:path';
import { test } from 'node:test';
import { setTimeout as sleep } from 'node:timers/promises';

import { Client } from '@modelcontextprotocol/sdk/client/index.js';
import { StreamableHTTPClientTransport } from '@modelcontextprotocol/sdk/client/streamableHttp.js';
import { ElicitRequestSchema } from '@modelcontextprotocol/sdk/types.js';

import { CLIENTS, connect } from '../harness/client.mjs';
import { connectEmbedded } from '../harness/embedded.mjs';
import { startValkey } from '../harness/fleet.mjs';
import { startGateway } from '../harness/gateway.mjs';
import { eventually, Program, temporaryFolder } from '../harness/program.mjs';
import { SERVERS, startServer } from '../harness/servers.mjs';
import { capabilities, giveName, identity } from '../ts_driver.mjs';

const UP = 'listenmux_shared_state_up';

const allReach = (gateways, metric, value) =>
  Promise.all(gateways.map((gateway) => eventually(async () => assert.equal(await gateway.metric(metric), value))));

async function threeReplicas(t, settings = {}) {
  const [valkey, { url }] = await Promise.all([startValkey(t), startServer(t, SERVERS.typescript)]);
  const config = { servers: { peer: { url, ...settings } }, resume: true, shared_state: { url: valkey.url } };
  const gateways = await Promise.all([1, 2, 3].map(() => startGateway(t, config)));
  await allReach(gateways, UP, 1);
  return { valkey, gateways, config, direct: await connect(t, CLIENTS.typescript, url) };
}

/** A 1.x client whose stream is on the second replica, its calls on the first, and all else on the third. */
async function scatteredClient(t, gateways) {
  const replicaFor = ({ method, body }) => {
    if (method === 'GET') return 1;
    return ['initialize', 'tools/call'].includes(JSON.parse(body ?? '{}').method) ? 0 : 2;
  };
  const scatter = (_, request) => fetch(gateways[replicaFor(request)].url, request);
  const [client, updates] = [new Client(identity, { capabilities }), []];
  client.setRequestHandler(ElicitRequestSchema, giveName);
  client.fallbackNotificationHandler = async ({ params }) => void updates.push(params?.uri);
  t.after(() => client.close());
  await client.connect(new StreamableHTTPClientTransport(new URL(gateways[0].url), { fetch: scatter }));
  await allReach([gateways[1]], 'listenmux_downstream_streams', 1);

  const heard = (uri) => eventually(() => assert.ok(updates.includes(uri), uri));
  const hears = async (uri) => {
    updates.length = 0;
    await client.callTool({ name: 'touch', arguments: { uri } });
    await heard(uri);
  };
  return { client, updates, heard, hears };
}

test("a legacy client's messages go to different replicas", async (t) => {
  const { valkey, gateways } = await threeReplicas(t);
  const { client, updates, heard, hears } = await scatteredClient(t, gateways);

  await t.test('a subscription reaches the stream, and so does its end', async () => {
    for (const uri of ['file:///a', 'file:///b']) await client.subscribeResource({ uri });
    await Promise.all([heard('file:///a'), heard('file:///b')]);
    await hears('file:///a');
    await client.unsubscribeResource({ uri: 'file:///a' });
    await eventually(async () => {
      updates.length = 0;
      for (const uri of ['file:///a', 'file:///b']) await client.callTool({ name: 'touch', arguments: { uri } });
      await heard('file:///b');
      assert.deepEqual(updates, ['file:///b']);
    });
  });

  await t.test('an answer reaches the call that asked', async () => {
    assert.equal((await client.callTool({ name: 'ask_name' })).content[0].text, 'hello Ada');
  });

  await t.test('a cancellation reaches the call', async () => {
    const [giveUp, asked] = [new AbortController(), Promise.withResolvers()];
    client.setRequestHandler(ElicitRequestSchema, () => new Promise(() => asked.resolve()));
    const call = client.callTool({ name: 'ask_name' }, undefined, { signal: giveUp.signal });
    await asked.promise;
    assert.equal(await gateways[0].metric('listenmux_calls_in_flight'), 1);
    giveUp.abort();
    await assert.rejects(call);
    await allReach([gateways[0]], 'listenmux_calls_in_flight', 0);
  });

  await t.test('every key has a version and an expiry', async () => {
    await client.setLoggingLevel('info');
    const keys = (await valkey.ask('keys', '*')).split('\n').sort();
    assert.match(keys.join(' '), /^listenmux:1:level:[0-9a-f]{32} listenmux:1:subscriptions:[0-9a-f]{32}$/);
    for (const key of keys) assert.ok(Number(await valkey.ask('ttl', key)) > 0);
  });
});

test('three replicas with max_rate: 50 serve about 50 calls a second together', async (t) => {
  const { gateways } = await threeReplicas(t, { max_rate: 50 });
  const clients = await Promise.all(gateways.map(({ url }) => connectEmbedded(t, url)));
  const [started, outcomes] = [Date.now(), []];
  // Each replica gets 40 a second, which it would allow on its own.
  for (let round = 0; round < 240; round++, await sleep(25)) {
    const calls = clients.map(({ client }) => client.callTool({ name: 'echo', arguments: { text: '' } }));
    outcomes.push(...calls.map((call) => call.then(Boolean, () => false)));
  }
  const served = (await Promise.all(outcomes)).filter(Boolean).length;
  const seconds = (Date.now() - started) / 1000;
  t.diagnostic(`${(served / seconds).toFixed(1)} calls a second`);
  assert.ok(served >= 250 && served <= 50 * Math.ceil(seconds), `${served} calls in ${seconds} s`);
});

for (const signal of ['SIGKILL', 'SIGSTOP']) {
  test(`Valkey gets ${signal} under load, and is started again empty`, async (t) => {
    const { valkey, gateways } = await threeReplicas(t, { max_rate: 100_000 });
    const { client, heard, hears } = await scatteredClient(t, gateways);
    await client.subscribeResource({ uri: 'file:///before' });
    await heard('file:///before');

    let [isOver, slowestMs] = [false, 0];
    const keepCalling = async () => {
      while (!isOver) {
        const started = Date.now();
        await client.callTool({ name: 'echo', arguments: { text: '' } });
        slowestMs = Math.max(slowestMs, Date.now() - started);
      }
    };
    const load = Promise.all([keepCalling(), keepCalling()]);
    t.after(() => (isOver = true));

    valkey.program.signal(signal);
    await allReach(gateways, UP, 0);
    await hears('file:///before');
    await client.subscribeResource({ uri: 'file:///during' });
    await valkey.program.stop('SIGKILL');
    const empty = await startValkey(t, { address: valkey.address });
    await allReach(gateways, UP, 1);
    await heard('file:///during');
    await client.subscribeResource({ uri: 'file:///after' });
    await heard('file:///after');
    for (const part of ['before', 'during', 'after']) await hears(`file:///${part}`);

    isOver = true;
    await load;
    t.diagnostic(`the slowest call took ${slowestMs} ms`);
    assert.equal(await gateways[1].metric('listenmux_streams_opened_total'), 1);
    assert.equal(await empty.ask('scard', await empty.ask('keys', '*:subscriptions:*')), '3');
  });
}

test('a filter that is too large for an event id is resumed from the shared state', async (t) => {
  const { gateways, config } = await threeReplicas(t);
  const uris = Array.from({ length: 2000 }, (_, index) => `file:///many/${index}`);
  const { client, updates } = await connectEmbedded(t, gateways[0].url);
  await client.listen({ resourceSubscriptions: uris });
  await gateways[0].program.stop('SIGKILL');
  await startGateway(t, { ...config, bind: new URL(gateways[0].origin).host });
  await eventually(() => assert.deepEqual(new Set(updates), new Set(uris)));
});

test('Valkey is reached with TLS and a password, which no log repeats', async (t) => {
  const folder = await temporaryFolder(t);
  const [cert, key] = ['cert.pem', 'key.pem'].map((name) => join(folder, name));
  const request = ['openssl', 'req', '-x509', '-newkey=rsa:2048', '-noenc', `-keyout=${key}`, `-out=${cert}`];
  const extensions = ['-addext=subjectAltName=IP:127.0.0.1', '-addext=basicConstraints=critical,CA:FALSE'];
  await new Program(t, [...request, '-subj=/CN=valkey', ...extensions]).succeed();
  const options = ['--tls-cert-file', cert, '--tls-key-file', key, '--tls-auth-clients', 'no', '--requirepass', 'sesame'];
  const { url } = await startValkey(t, { isTls: true, options });
  const servers = { peer: { url: (await startServer(t, SERVERS.rust)).url } };
  const start = (settings) => startGateway(t, { servers, shared_state: { url, ...settings } });

  await allReach([await start({ password: 'sesame', tls: { ca: cert } })], UP, 1);
  for (const settings of [{ password: 'not-sesame', tls: { ca: cert } }, { password: 'sesame' }]) {
    const gateway = await start(settings);
    await eventually(() => assert.match(gateway.program.output, /shared state is down.*(auth|pass|certificate)/i));
    assert.equal(await gateway.metric(UP), 0);
    assert.doesNotMatch(gateway.program.output, /sesame/);
  }
});
