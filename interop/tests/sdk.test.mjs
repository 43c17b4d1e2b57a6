// Each SDK's client, through the gateway, against each SDK's server, in each cache mode.
import assert from 'node:assert/strict';
import { test } from 'node:test';
import { CLIENTS, connect } from '../harness/client.mjs';
import { CACHE_MODES, startGateway } from '../harness/gateway.mjs';
import { SERVERS, startServer } from '../harness/servers.mjs';

async function exercise(t, server, upstream, clientCommand, mode) {
  const servers = { peer: { url: upstream.url, cache: { mode } } };
  const gateway = await startGateway(t, { servers, limits: { max_streams: 2 }, drain: { window: '100ms' } });
  const client = await connect(t, clientCommand, gateway.url);
  const direct = await connect(t, CLIENTS.rust, upstream.url);
  const updated = `resources/updated ${server.uri}`;
  const narrowFilter = { resourceSubscriptions: [server.uri] };
  const wideFilter = { toolsListChanged: true, ...narrowFilter };

  await t.test('lists and reads what the server has', async () => {
    const names = await client.toolNames();
    assert(names.includes(server.slow.name));
    assert.deepEqual(names, await direct.toolNames());
    assert.equal(await client.read(server.uri), await direct.read(server.uri));
  });

  await t.test('calls a tool and sees its progress', async () => {
    await client.call(server.slow);
    for (const step of [1, 2, 3]) assert.equal(await client.nextProgress(), step);
  });

  if (server.askName) {
    await t.test('answers an elicitation', async () => assert.equal(await client.call(server.askName), 'hello Ada'));
  }

  const wide = await client.listen(wideFilter);
  const narrow = await client.listen(narrowFilter);

  await t.test('holds two streams on one listen', async () => {
    assert.deepEqual([wide.honoured, narrow.honoured], [wideFilter, narrowFilter]);
    assert.equal(await gateway.metric('listenmux_downstream_streams'), 2);
    assert.equal(await gateway.metric('listenmux_upstream_listens'), 1);
  });

  await t.test('hears only what each stream asked for, and then sees the change', async () => {
    await client.toolNames(); // anything that keeps answers now has the old ones
    await client.read(server.uri);

    await client.call(server.changeTools);
    assert.equal(await wide.next(), 'tools/list_changed');
    assert.deepEqual(await client.toolNames(), await direct.toolNames());

    await client.call(server.touch);
    assert.deepEqual([await wide.next(), await narrow.next()], [updated, updated]);
    assert.equal(await client.read(server.uri), await direct.read(server.uri));
  });

  await t.test('sees a clean end when shed, and the other streams go on', async () => {
    const newcomer = await client.listen(wideFilter);
    assert.deepEqual(newcomer.honoured, wideFilter);
    assert.equal(await newcomer.next(), 'clean end');
    await client.call(server.touch);
    assert.deepEqual([await wide.next(), await narrow.next()], [updated, updated]);
  });

  await t.test('sees a clean end when the gateway drains', async () => {
    assert.equal(await gateway.program.stop('SIGTERM'), 0);
    assert.deepEqual([await wide.next(), await narrow.next()], ['clean end', 'clean end']);
  });
}

for (const [serverName, server] of Object.entries(SERVERS)) {
  test(`${serverName} server`, async (t) => {
    const upstream = await startServer(t, server);
    for (const [clientName, command] of Object.entries(CLIENTS)) {
      for (const mode of CACHE_MODES) {
        await t.test(`${clientName} client, cache ${mode}`, (t) => exercise(t, server, upstream, command, mode));
      }
    }
  });
}

// Without this, a client that called every end clean would pass the tests above.
for (const [clientName, command] of Object.entries(CLIENTS)) {
  test(`${clientName} client sees an abrupt end when the gateway is killed`, async (t) => {
    const { url } = await startServer(t, SERVERS.rust);
    const gateway = await startGateway(t, { servers: { peer: { url } } });
    const stream = await (await connect(t, command, gateway.url)).listen({ toolsListChanged: true });
    await gateway.program.stop('SIGKILL');
    assert.equal(await stream.next(), 'abrupt end');
  });
}
