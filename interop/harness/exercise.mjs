// What "works" means in docs/reference/clients-and-servers.md.
import assert from 'node:assert/strict';

/** @typedef {Awaited<ReturnType<typeof import('./client.mjs').connect>>} Client */
/** @typedef {import('./servers.mjs').Features} Features */

/** @param {Features} server */
export const filterFor = ({ uri, changeTools }) => ({
  [changeTools ? 'toolsListChanged' : 'resourcesListChanged']: true,
  resourceSubscriptions: [uri],
});

/**
 * Lists, reads, calls with progress and, if the server asks, answers an elicitation.
 * @param {Client} client
 * @param {Features} server
 */
export async function makeCalls(client, { uri, slow, askName }) {
  assert((await client.toolNames()).includes(slow.name));
  assert.match(await client.read(uri), /\w/);
  assert.match(await client.call(slow), /\w/);
  // The SDKs may drop a report that comes in one read with the result, so the third is not awaited. It may be left over
  // from an earlier call, as may the report that the TypeScript client makes up for a round of input.
  const steps = [];
  while (steps.at(-1) !== 2) steps.push(await client.nextProgress());
  assert.deepEqual(steps.slice(-2), [1, 2]);
  if (askName) assert.equal(await client.call(askName), 'hello Ada');
}

/**
 * Changes a list and a resource, and hears of each. It does so twice, since a repair could stand in for one round.
 * @param {Client} client
 * @param {Awaited<ReturnType<Client['listen']>>} stream
 * @param {Features} server
 */
export async function hearChanges(client, stream, { uri, touch, changeTools, changeResources }) {
  for (let round = 0; round < 2; round++) {
    await client.call(changeTools ?? changeResources ?? []);
    await stream.until(changeTools ? 'tools/list_changed' : 'resources/list_changed');
    await client.call(touch);
    await stream.until(`resources/updated ${uri}`);
  }
}

/**
 * @param {Client} client
 * @param {Features} server
 */
export async function exercise(client, server) {
  await makeCalls(client, server);
  const stream = await client.listen(filterFor(server));
  await hearChanges(client, stream, server);
  return stream;
}
