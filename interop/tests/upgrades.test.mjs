// Unmodified clients hear of a change that was made while they were away.

import assert from 'node:assert/strict';
import { writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { test } from 'node:test';

import { ALL_CLIENTS, CLIENTS, connect } from '../harness/client.mjs';
import { startHaproxy, startValkey } from '../harness/fleet.mjs';
import { overStdio, startGateway } from '../harness/gateway.mjs';
import { newSigner } from '../harness/issuer.mjs';
import { eventually, temporaryFolder } from '../harness/program.mjs';
import { SERVERS, startServer } from '../harness/servers.mjs';

const STREAMS = 'listenmux_downstream_streams';
const CLIENT_COUNT = Object.keys(ALL_CLIENTS).length;

/** A server, a config for its gateways, and a way to change a resource without them. */
async function backend(t) {
  const { url } = await startServer(t, SERVERS.typescript);
  const direct = await connect(t, CLIENTS.typescript, url);
  let turn = Promise.resolve();
  const touch = (uri) => (turn = turn.then(() => direct.call({ name: 'touch', arguments: { uri } })));
  return { touch, config: { servers: { peer: { url } }, resume: true, drain: { window: '200ms' } } };
}

/** Subscribes to resources of this client's own. A repair names them in this order. */
async function subscribe(client, name, touch) {
  const [live, away, ready] = ['live', 'away', 'ready'].map((part) => `file:///${encodeURIComponent(name)}-${part}`);
  const stream = await client.listen({ resourceSubscriptions: [live, away, ready] });
  const hear = (uri) => stream.until(`resources/updated ${uri}`).catch((cause) => assert.fail(`${name}: ${cause}`));
  await touch(ready);
  await hear(ready);
  return {
    stream,
    change: () => touch(away),
    async catchUp() {
      await hear(away);
      await touch(live);
      await hear(live);
    },
  };
}

/** Every client, with its legacy stream open before it subscribes. */
async function everyClient(t, url, gateways, touch) {
  const connecting = Object.entries(ALL_CLIENTS).map(async ([name, command]) => [name, await connect(t, command, url)]);
  const clients = await Promise.all(connecting);
  const legacyStreams = CLIENT_COUNT - Object.keys(CLIENTS).length;
  await eventually(async () => assert.equal(await streamsOf(gateways), legacyStreams));
  return Promise.all(clients.map(([name, client]) => subscribe(client, name, touch)));
}

async function streamsOf(gateways) {
  const counts = await Promise.all(gateways.map((gateway) => gateway.metric(STREAMS)));
  return counts.reduce((sum, count) => sum + count);
}

const inPlaceOf = (t, { origin, admin }, config) =>
  startGateway(t, { ...config, bind: new URL(origin).host, admin_bind: new URL(admin).host });

test('a rolling restart of three replicas behind HAProxy', async (t) => {
  const { touch, config } = await backend(t);
  config.shared_state = { url: (await startValkey(t)).url };
  config.drain.delay = '1s';
  const gateways = await Promise.all([1, 2, 3].map(() => startGateway(t, config)));
  const subscribers = await everyClient(t, await startHaproxy(t, gateways), gateways, touch);

  for (const [index, gateway] of gateways.entries()) {
    assert.equal(await gateway.program.stop('SIGTERM'), 0);
    await Promise.all(subscribers.map(({ change }) => change()));
    gateways[index] = await inPlaceOf(t, gateway, config);
    await eventually(async () => assert.equal(await streamsOf(gateways), CLIENT_COUNT));
    await Promise.all(subscribers.map(({ catchUp }) => catchUp()));
  }
});

for (const signal of ['SIGTERM', 'SIGKILL']) {
  test(`${signal} and a restart of a lone gateway`, async (t) => {
    const { touch, config } = await backend(t);
    const gateway = await startGateway(t, config);
    const subscribers = await everyClient(t, gateway.url, [gateway], touch);
    const local = await connect(t, CLIENTS.typescript, overStdio(gateway.url));
    subscribers.push(await subscribe(local, 'listenmux stdio', touch));

    await gateway.program.stop(signal);
    await Promise.all(subscribers.map(({ change }) => change()));
    await inPlaceOf(t, gateway, config);
    await Promise.all(subscribers.map(({ catchUp }) => catchUp()));
  });
}

/** Gives each client a gateway of its own, so that the change is made just when that client is away. */
function eachAlone(t, { touch, config }, reason, login) {
  const run = async ([name, command]) => {
    const gateway = await startGateway(t, config);
    const user = await login?.();
    const client = await connect(t, command, gateway.url, user);
    if (!(name in CLIENTS)) await eventually(async () => assert.equal(await gateway.metric(STREAMS), 1));
    const subscriber = await subscribe(client, name, touch);
    await user?.refresh();
    await eventually(async () => assert.ok(await gateway.metric('listenmux_sheds_total', `reason="${reason}"`)));
    await subscriber.change();
    await subscriber.catchUp();
  };
  return Promise.all(Object.entries(ALL_CLIENTS).map(run));
}

test('max_stream_age', async (t) => {
  const { touch, config } = await backend(t);
  await eachAlone(t, { touch, config: { ...config, limits: { max_stream_age: '8s' } } }, 'max_age');
});

test('the expiry of a token that the client can refresh', async (t) => {
  const [{ touch, config }, { keys, sign }] = [await backend(t), newSigner()];
  const jwks_file = join(await temporaryFolder(t), 'keys.json');
  await writeFile(jwks_file, JSON.stringify(keys));
  config.auth = { jwt: { issuer: 'https://issuer.example', audience: 'gateway', jwks_file } };

  await eachAlone(t, { touch, config }, 'expired', async () => {
    const tokenFile = join(await temporaryFolder(t), 'token');
    const claims = { iss: 'https://issuer.example', aud: 'gateway', sub: 'ada' };
    const issue = (seconds) => writeFile(tokenFile, sign(claims, seconds));
    await issue(25);
    return { tokenFile, refresh: () => issue(3600) };
  });
});

test('a user who lost access meanwhile resumes nothing', async (t) => {
  const { touch, config } = await backend(t);
  const allowing = (resources) => ({ ...config, servers: { peer: { ...config.servers.peer, access: [{ resources }] } } });
  const gateway = await startGateway(t, allowing(['*']));
  const join = async ([name, command]) => subscribe(await connect(t, command, gateway.url), name, touch);
  const subscribers = await Promise.all(Object.entries(CLIENTS).map(join));

  await gateway.program.stop('SIGTERM');
  await inPlaceOf(t, gateway, allowing(['*-live']));
  for (const { stream } of subscribers) assert.equal(await stream.next(), 'clean end');
});
