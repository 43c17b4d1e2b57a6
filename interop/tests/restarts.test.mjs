// Clients of `listenmux stdio` stay informed when the remote end restarts.
import { test } from 'node:test';
import { CLIENTS, connect, LEGACY_CLIENTS } from '../harness/client.mjs';
import { filterFor, hearChanges } from '../harness/exercise.mjs';
import { overStdio, startGateway } from '../harness/gateway.mjs';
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
