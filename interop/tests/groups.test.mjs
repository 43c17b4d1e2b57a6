// Every client lists, calls and listens through one group of servers of both eras and both transports.
import assert from 'node:assert/strict';
import { test } from 'node:test';
import { ALL_CLIENTS, CLIENTS, connect } from '../harness/client.mjs';
import { hearChanges, makeCalls } from '../harness/exercise.mjs';
import { startGateway } from '../harness/gateway.mjs';
import { eventually } from '../harness/program.mjs';
import { EVERYTHING, SERVERS, startServer } from '../harness/servers.mjs';

const MEMBERS = { ts: SERVERS.typescript, py: SERVERS.python, child: EVERYTHING };

/** A member's features, under the names that the group gives them. */
function inGroup([member, server]) {
  const renamed = (call) => ({ ...call, name: `${member}__${call.name}` });
  const features = { uri: `${member}+${server.uri}`, touch: [server.touch].flat().map(renamed) };
  for (const feature of ['slow', 'askName', 'changeTools', 'changeResources']) {
    if (server[feature]) features[feature] = renamed(server[feature]);
  }
  return features;
}

test('a group of the TypeScript server, the Python server and server-everything as a child', async (t) => {
  const [ts, py] = await Promise.all([startServer(t, MEMBERS.ts), startServer(t, MEMBERS.py)]);
  const gateway = await startGateway(t, {
    servers: { ts: { url: ts.url }, py: { url: py.url }, child: { command: MEMBERS.child.onStdio } },
    groups: { team: { servers: Object.keys(MEMBERS) } },
  });
  const members = Object.entries(MEMBERS).map(inGroup);
  const uris = members.map(({ uri }) => uri);
  const filter = { toolsListChanged: true, resourcesListChanged: true, resourceSubscriptions: uris };

  const everyTool = [];
  for (const member of Object.keys(MEMBERS)) {
    const names = await (await connect(t, CLIENTS.rust, `${gateway.url}/${member}`)).toolNames();
    everyTool.push(...names.map((name) => `${member}__${name}`));
  }

  for (const [name, command] of Object.entries(ALL_CLIENTS)) {
    await t.test(`${name} client`, async (t) => {
      const client = await connect(t, command, `${gateway.url}/team`);
      assert.deepEqual((await client.toolNames()).sort(), everyTool.toSorted());
      const stream = await client.listen(filter);
      if (name in CLIENTS) assert.deepEqual(stream.honoured, filter);
      for (const member of members) {
        await makeCalls(client, member);
        await hearChanges(client, stream, member);
      }
      await eventually(async () => {
        assert.equal(await gateway.metric('listenmux_downstream_streams'), 1);
        assert.equal(await gateway.metric('listenmux_upstream_listens'), members.length);
      });
    });
  }
});
