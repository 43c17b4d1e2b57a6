// The README's commands, run as printed, do what it says. They need ports 8080 and 9464 to be free.
import assert from 'node:assert/strict';
import { readFile } from 'node:fs/promises';
import { test } from 'node:test';
import { attach } from '../harness/gateway.mjs';
import { BUILD_PATIENCE_MS, inRepository, Program } from '../harness/program.mjs';

const readme = await readFile(inRepository('README.md'), 'utf8');
const [introduction, ...sections] = readme.split(/^## /m);
const walkthrough = sections.find((section) => section.startsWith('Walkthrough'));

const blocks = (text, language) =>
  [...text.matchAll(/^```(\w*)\n(.*?)\n```$/gms)].filter((match) => match[1] === language).map((match) => match[2]);
const events = (output) => output.split('\n\n').filter((event) => /^data: ./m.test(event));
/** The last message of a response, be it JSON or an event stream. */
const lastMessage = (output) => JSON.parse(output.match(/\{.*\}/g).at(-1));

test('the test command is the one that CI runs', async () => {
  const [, command] = blocks(introduction, 'sh');
  assert((await readFile(inRepository('.ci/run'), 'utf8')).includes(`\nstep ${command}\n`), command);
});

test('the demo and the walkthrough work as printed', async (t) => {
  const [demoCommand] = blocks(introduction, 'sh');
  const [helper, listen, toggle, touch, metrics, ...unchecked] = blocks(walkthrough, 'sh');
  assert.deepEqual(unchecked, []);

  const options = { cwd: inRepository('.'), patienceMs: BUILD_PATIENCE_MS };
  const demo = await attach(new Program(t, ['bash', '-c', demoCommand], options));
  // A shell for each block keeps their outputs apart.
  const run = (block) => new Program(t, ['bash', '-eo', 'pipefail', '-c', `${helper}\n${block}`]);
  const call = async (block) => {
    const answer = lastMessage(await run(block).succeed());
    assert(answer.result?.content && !answer.result.isError, JSON.stringify(answer));
  };

  const stream = run(`${listen}\nwait $!`);
  await stream.line(/^data:/);
  await call(toggle);
  await stream.line(/^data:/);
  await call(touch);

  const another = run(listen);
  await another.line(/^data:/);
  const gauges = await run(metrics).succeed();
  assert.match(gauges, /^listenmux_downstream_streams\S* 2$/m);
  assert.match(gauges, /^listenmux_upstream_listens\S* 1$/m);

  // A stream gets what is pending before it ends, so a stray event would show here.
  assert.equal(await demo.program.stop('SIGINT'), 0);
  const heard = events(await stream.succeed());
  const { id, result } = lastMessage(heard.pop());
  assert.deepEqual(heard, blocks(walkthrough, ''));
  assert.deepEqual([id, result.resultType], ['my-stream', 'complete']);
});
