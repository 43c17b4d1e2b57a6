// The cells of the table in docs/reference/clients-and-servers.md, but for the one that sdk.test.mjs has.
import assert from 'node:assert/strict';
import { test } from 'node:test';
import { ALL_CLIENTS, CLIENTS, connect, LEGACY_CLIENTS } from '../harness/client.mjs';
import { exercise } from '../harness/exercise.mjs';
import { overStdio, startGateway } from '../harness/gateway.mjs';
import { eventually } from '../harness/program.mjs';
import { CONFORMANCE_SERVER, EVERYTHING, SERVERS, startServer } from '../harness/servers.mjs';

async function exerciseEach(t, clients, target, server) {
  for (const [name, command] of Object.entries(clients)) {
    await t.test(`${name} client`, async (t) => exercise(await connect(t, command, target), server));
  }
}

const gatewayFor = (t, peer) => startGateway(t, { servers: { peer } });

for (const [name, server] of Object.entries(SERVERS)) {
  test(`legacy clients of the ${name} server`, async (t) => {
    const { url } = await startServer(t, server);
    await exerciseEach(t, LEGACY_CLIENTS, (await gatewayFor(t, { url })).url, server);
  });
}

test('clients that cannot send Mcp-Param headers call a tool that requires one', async (t) => {
  const { url } = await startServer(t, CONFORMANCE_SERVER);
  const bridged = await connect(t, LEGACY_CLIENTS['typescript 1.x'], (await gatewayFor(t, { url })).url);
  const local = await connect(t, CLIENTS.rust, overStdio(url));
  const call = { name: 'test_custom_headers', arguments: { region: 'zürich' } };
  for (const client of [bridged, local]) assert.deepEqual(JSON.parse(await client.call(call)), call.arguments);
});

test('modern clients of server-everything, on a shared session', async (t) => {
  const { url } = await startServer(t, EVERYTHING);
  await exerciseEach(t, CLIENTS, (await gatewayFor(t, { url, share_session: true })).url, EVERYTHING);
});

test('a modern client of server-everything is refused without share_session, and the log says why', async (t) => {
  const gateway = await gatewayFor(t, { url: (await startServer(t, EVERYTHING)).url });
  await assert.rejects(connect(t, CLIENTS.typescript, gateway.url), /before it printed/);
  await eventually(() => assert.match(gateway.program.output, /share_session: true/));
});

test('legacy clients of server-everything keep sessions of their own', async (t) => {
  const { url, program } = await startServer(t, EVERYTHING);
  await exerciseEach(t, LEGACY_CLIENTS, (await gatewayFor(t, { url })).url, EVERYTHING);
  assert.equal(program.output.match(EVERYTHING.sessionOpened).length, Object.keys(LEGACY_CLIENTS).length);
});

test('the server may ask a legacy client for input on its own session, and not on a shared one', async (t) => {
  const { url } = await startServer(t, EVERYTHING);
  const servers = { own: { url }, shared: { url, share_session: true, legacy_clients: 'bridge' } };
  const gateway = await startGateway(t, { servers });
  const elicit = { name: 'trigger-elicitation-request' };

  const own = await connect(t, LEGACY_CLIENTS['typescript 1.x'], `${gateway.url}/own`);
  assert.match(await own.call(elicit), /User provided the requested information/);

  const shared = await connect(t, LEGACY_CLIENTS['typescript 1.x'], `${gateway.url}/shared`);
  await exercise(shared, EVERYTHING);
  assert(!(await shared.toolNames()).includes(elicit.name));
});

const BOTH_TRANSPORTS = {
  'the typescript server': SERVERS.typescript,
  'the python server': SERVERS.python,
  'server-everything': EVERYTHING,
};

for (const [name, server] of Object.entries(BOTH_TRANSPORTS)) {
  test(`${name} as a child`, async (t) => {
    await exerciseEach(t, ALL_CLIENTS, (await gatewayFor(t, { command: server.onStdio })).url, server);
  });
}

for (const name of ['the typescript server', 'server-everything']) {
  test(`listenmux stdio in front of ${name}`, async (t) => {
    const server = BOTH_TRANSPORTS[name];
    await exerciseEach(t, ALL_CLIENTS, overStdio((await startServer(t, server)).url), server);
  });

  test(`listenmux stdio in front of a gateway with ${name} as its child`, async (t) => {
    const server = BOTH_TRANSPORTS[name];
    const gateway = await gatewayFor(t, { command: server.onStdio });
    const clients = { typescript: CLIENTS.typescript, 'typescript 1.x': LEGACY_CLIENTS['typescript 1.x'] };
    await exerciseEach(t, clients, overStdio(gateway.url), server);
  });
}
