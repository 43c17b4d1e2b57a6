// Follows a page of the manual, as its reader would.
import assert from 'node:assert/strict';
import { mkdir, readFile, symlink, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { attach } from './gateway.mjs';
import { eventually, inRepository, Program, temporaryFolder } from './program.mjs';

/** @param {string} page a path from the repository's root */
export async function blocksOf(page) {
  const text = await readFile(inRepository(page), 'utf8');
  const fenced = text.matchAll(/^```(\w*)(?: title="(.*?)")?\n(.*?)\n```$/gms);
  return [...fenced].map(([, language, title, code]) => ({ language, title, code }));
}

/**
 * An empty folder, and an environment in which only this binary of the gateway is installed.
 * @param {import('./program.mjs').Test} test
 * @param {string} binary
 */
export async function emptyFolder(test, binary) {
  const home = await temporaryFolder(test);
  const [bin, cwd] = [join(home, 'bin'), join(home, 'work')];
  await Promise.all([mkdir(bin), mkdir(cwd)]);
  await symlink(binary, join(bin, 'listenmux'));
  // `npx` then finds the versions that are locked here, and downloads nothing.
  await symlink(inRepository('interop/node_modules'), join(home, 'node_modules'));
  return { cwd, env: { PATH: `${bin}:${process.env.PATH}` } };
}

/** @param {string} line in which … stands for any text */
export function patternOf(line) {
  const pieces = line.split('…').map((piece) => piece.replace(/[$()*+.?[\\\]^{|}]/g, '\\$&'));
  return new RegExp(`^${pieces.join('.*')}$`, 'm');
}

/**
 * Saves the page's files, runs its commands in one shell, and waits for the output that it shows.
 * @param {import('./program.mjs').Test} test
 * @param {string} page
 * @param {{cwd: string, env: NodeJS.ProcessEnv}} place
 */
export async function follow(test, page, place) {
  const shell = new Program(test, ['bash', '-e'], place);
  let [seen, commands] = [0, 0];
  for (const { language, title, code } of await blocksOf(page)) {
    if (title) {
      seen = shell.output.length;
      await writeFile(join(place.cwd, title), `${code}\n`);
    } else if (language === 'sh') {
      seen = shell.output.length;
      shell.write(`${code}\nprintf '\\nblock ${++commands} is done\\n'`);
      await shell.line(new RegExp(`^block ${commands} is done$`));
    } else if (language === 'text') {
      for (const line of code.split('\n'))
        await eventually(() => assert.match(shell.output.slice(seen), patternOf(line)));
    }
  }
  assert(commands > 0, `${page} has no commands`);
}

/**
 * Runs the README's config with the README's commands, and returns the URL that it gives to a client.
 * @param {import('./program.mjs').Test} test
 * @param {string} binary
 */
export async function runReadmeConfig(test, binary) {
  const [blocks, place] = [await blocksOf('README.md'), await emptyFolder(test, binary)];
  const [config, start, client] = blocks.slice(blocks.findIndex(({ title }) => title));
  await writeFile(join(place.cwd, config.title), config.code);
  const run = (/** @type {string} */ command) => new Program(test, ['bash', '-c', command], place);
  const readme = await readFile(inRepository('README.md'), 'utf8');
  const inline = (/** @type {string} */ name) =>
    new RegExp(`(?<=\`)listenmux ${name} [^\`]+`).exec(readme)?.[0] ?? assert.fail(name);
  await run(inline('demo-server')).line(/^listening on/);
  await attach(run(start.code));
  await eventually(async () =>
    assert.match(await run(inline('tools')).succeed(), /^memory__read_graph.*^docs__slow_count/ms),
  );
  return /** @type {string} */ (JSON.parse(client.code).mcpServers.all.url);
}
