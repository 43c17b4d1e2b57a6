// A thousand modern clients cost a legacy server one session, or one process.
import assert from 'node:assert/strict';
import { test } from 'node:test';
import { connectEmbedded } from '../harness/embedded.mjs';
import { startGateway } from '../harness/gateway.mjs';
import { eventually } from '../harness/program.mjs';
import { EVERYTHING, startServer } from '../harness/servers.mjs';

const CROWD = 1000;
const AT_ONCE = 50;

async function serveCrowd(t, peer) {
  const gateway = await startGateway(t, { servers: { peer } });
  const join = async (number) => {
    const member = await connectEmbedded(t, gateway.url);
    await member.client.listen({ resourceSubscriptions: [EVERYTHING.uri] });
    // Every client numbers its requests alike, so a mix-up would show here.
    const { content } = await member.client.callTool({ name: 'echo', arguments: { message: `client ${number}` } });
    assert.equal(content[0].text, `Echo: client ${number}`);
    return member;
  };
  const crowd = [];
  while (crowd.length < CROWD) {
    crowd.push(...(await Promise.all(Array.from({ length: AT_ONCE }, (_, index) => join(crowd.length + index)))));
  }

  const informed = () => crowd.filter(({ updates }) => updates.includes(EVERYTHING.uri)).length;
  assert.equal(informed(), 0);
  for (const call of EVERYTHING.touch) await crowd[0].client.callTool({ arguments: {}, ...call });
  await eventually(() => assert.equal(informed(), CROWD));
  assert.equal(await gateway.metric('listenmux_downstream_streams'), CROWD);
  assert.equal(await gateway.metric('listenmux_upstream_listens'), 1);
  return gateway;
}

test('over HTTP, the server opens one session and one stream', async (t) => {
  const { url, program } = await startServer(t, EVERYTHING);
  await serveCrowd(t, { url, share_session: true });
  assert.equal(program.output.match(EVERYTHING.sessionOpened).length, 1);
  assert.equal(program.output.match(/Received MCP GET request/g).length, 1);
});

test('over stdio, the server starts once', async (t) => {
  const gateway = await serveCrowd(t, { command: EVERYTHING.onStdio });
  assert.equal(gateway.program.output.match(/Starting default \(STDIO\) server/g).length, 1);
});
