// No check of the conformance suite that passes directly may be lost through the gateway.
import assert from 'node:assert/strict';
import { test } from 'node:test';
import { CLIENTS, connect } from '../harness/client.mjs';
import { lost, passed, runSuite } from '../harness/conformance.mjs';
import { CACHE_MODES, startGateway } from '../harness/gateway.mjs';
import { CONFORMANCE_SERVER, SERVERS, startServer } from '../harness/servers.mjs';

// The gateway stores a result only while a listen covers it.
const EVERYTHING = {
  toolsListChanged: true,
  promptsListChanged: true,
  resourcesListChanged: true,
  resourceSubscriptions: ['test://static-text', 'test://static-binary'],
};

for (const [name, server] of Object.entries({ conformance: CONFORMANCE_SERVER, ...SERVERS })) {
  for (const revision of ['2026-07-28', '2025-11-25']) {
    test(`${name} server, ${revision}`, async (t) => {
      const upstream = await startServer(t, server);
      const direct = await runSuite(t, upstream.url, revision);
      t.diagnostic(`directly, ${passed(direct).length} of ${direct.size} checks pass`);
      assert(passed(direct).length > 0, 'the suite passed nothing, so there is nothing to compare');
      if (server === CONFORMANCE_SERVER) {
        // Its fixtures give the comparison its reach. It lacks only the tasks extension.
        const failed = [...direct].filter(([key, { status }]) => status === 'FAILURE' && !key.startsWith('tasks-'));
        assert.deepEqual(failed, []);
      }

      for (const mode of CACHE_MODES) {
        await t.test(`cache ${mode}`, async (t) => {
          const gateway = await startGateway(t, { servers: { peer: { url: upstream.url, cache: { mode } } } });
          if (mode === 'store') await (await connect(t, CLIENTS.rust, gateway.url)).listen(EVERYTHING);
          const relayed = await runSuite(t, gateway.url, revision);
          t.diagnostic(`through the gateway, ${passed(relayed).length} of ${relayed.size} checks pass`);
          assert.deepEqual(lost(direct, relayed), []);
        });
      }
    });
  }
}
