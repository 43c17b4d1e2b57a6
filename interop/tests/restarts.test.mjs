// Clients stay informed, or are told that they are not, when something between them and the server restarts.
import assert from 'node:assert/strict';
import { test } from 'node:test';
import { CLIENTS, connect, LEGACY_CLIENTS } from '../harness/client.mjs';
import { exercise, filterFor, hearChanges, makeCalls } from '../harness/exercise.mjs';
import { overStdio, startGateway } from '../harness/gateway.mjs';
import { eventually } from '../harness/program.mjs';
import { EVERYTHING, SERVERS, startServer } from '../harness/servers.mjs';

const OLD_CLIENT = LEGACY_CLIENTS['typescript 1.x'];

/** A gateway in front of the TypeScript server, and a way to put another in its place. */
async function replaceableGateway(t) {
  const { url } = await startServer(t, SERVERS.typescript);
  const config = { servers: { peer: { url } }, drain: { window: '1ms' } };
  const gateway = await startGateway(t, config);
  const restart = async (signal) => {
    await gateway.program.stop(signal);
    await startGateway(t, { ...config, bind: new URL(gateway.origin).host });
  };
  return { ...gateway, restart };
}

/** The server never updates this by itself, and no test touches it, so only a repair can name it. */
const QUIET = 'file:///b';

async function surviveRestart(client, server, restart) {
  const filter = filterFor(server);
  // Once a change has been heard, the stream is attached and any repair for that is over.
  await hearChanges(client, await client.listen(filter), server);
  const stream = await client.listen({ ...filter, resourceSubscriptions: [server.uri, QUIET] });
  await restart();
  await stream.until(`resources/updated ${QUIET}`);
  await hearChanges(client, stream, server);
}

for (const [era, command] of Object.entries({ modern: CLIENTS.typescript, legacy: OLD_CLIENT })) {
  for (const [name, server] of Object.entries({ modern: SERVERS.typescript, legacy: EVERYTHING })) {
    test(`a ${era} client on listenmux stdio keeps listening while a ${name} server restarts`, async (t) => {
      const { url, port, program } = await startServer(t, server);
      await surviveRestart(await connect(t, command, overStdio(url)), server, async () => {
        await program.stop('SIGKILL');
        await startServer(t, server, port);
      });
    });
  }

  test(`a ${era} client on listenmux stdio keeps listening while a remote gateway sheds it and restarts`, async (t) => {
    const gateway = await replaceableGateway(t);
    const client = await connect(t, command, overStdio(gateway.url));
    await surviveRestart(client, SERVERS.typescript, () => gateway.restart('SIGTERM'));
  });
}

for (const signal of ['SIGTERM', 'SIGKILL']) {
  test(`the gateway restarts after ${signal} under 1.x clients`, async (t) => {
    const server = SERVERS.typescript;
    const gateway = await replaceableGateway(t);
    const [lister, subscriber] = await Promise.all([1, 2].map(() => connect(t, OLD_CLIENT, gateway.url)));
    await eventually(async () => assert.equal(await gateway.metric('listenmux_downstream_streams'), 2));
    const lists = await lister.listen({});
    const updates = await exercise(subscriber, server);
    await gateway.restart(signal);

    await t.test('one that watches only lists is repaired, and its calls work', async () => {
      await lists.until('prompts/list_changed');
      await makeCalls(lister, server);
      await hearChanges(lister, await lister.listen(filterFor(server)), server);
    });

    await t.test('one with subscriptions is told that they are gone, and its calls work', async () => {
      await updates.until('error: Streamable HTTP error: Failed to open SSE stream: Not Found');
      assert.equal(await subscriber.call(server.askName), 'hello Ada');
    });
  });
}
