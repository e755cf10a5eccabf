// Brings the calls that a block makes to that block's tape.
//
// A process has one environment, which holds the variables of the block opened last. And a client may keep
// the base URL of a block that has ended. So each request is also routed by the block it was made in.
"use strict";

const { AsyncLocalStorage } = require("node:async_hooks");
const { realGlobal, shared } = require("./shared.cjs");

/** @typedef {{tape: string, url: string, variables: Record<string, string>}} Block */

const state = shared("routing", () => ({
  /** @type {Block[]} Oldest first. */
  open: [],
  /** @type {AsyncLocalStorage<Block>} */
  context: new AsyncLocalStorage(),
  /** @type {Set<string>} The addresses of all blocks, also those that have ended. */
  origins: new Set(),
  routedDispatchers: new WeakSet(),
}));

/** @type {Map<string, {before: string | undefined, ours: string}>} */
const replacedVariables = new Map();

/**
 * Runs `body` with its calls going to the block's tape.
 * @template T
 * @param {Block} block
 * @param {() => T | PromiseLike<T>} body
 */
async function runRouted(block, body) {
  routeFetch();
  state.origins.add(block.url);
  state.open.push(block);
  updateEnvironment();
  try {
    return await state.context.run(block, body);
  } finally {
    state.open.splice(state.open.indexOf(block), 1);
    updateEnvironment();
  }
}

/** Returns a copy of the environment as it would be with no block open. */
function usersEnvironment() {
  const env = { ...process.env };
  restoreVariables(env);
  return env;
}

function updateEnvironment() {
  restoreVariables(process.env);
  replacedVariables.clear();
  for (const [name, ours] of Object.entries(state.open.at(-1)?.variables ?? {})) {
    replacedVariables.set(name, { before: process.env[name], ours });
    process.env[name] = ours;
  }
}

/** @param {NodeJS.ProcessEnv} env */
function restoreVariables(env) {
  for (const [name, { before, ours }] of replacedVariables) {
    // What the test has set since is its own.
    if (env[name] !== ours) continue;
    if (before === undefined) delete env[name];
    else env[name] = before;
  }
}

/** Returns the block that the running code belongs to, if any is open. */
function currentBlock() {
  const own = state.context.getStore();
  if (own && state.open.includes(own)) return own;
  // No block called this code. It may be a server that was started before the tests.
  if (state.open.length < 2) return state.open[0];
  const tapes = state.open.map((block) => block.tape).join(", ");
  throw new Error(
    `wiretape: a request was made outside every withTape block while several were open (${tapes}).` +
      " Run these tests one at a time.",
  );
}

/** Works below `fetch`, because a client that was made earlier holds on to the original function. */
function routeFetch() {
  new realGlobal.Headers(); // makes Node load fetch, and with it the dispatcher
  for (const version of [1, 2]) {
    const dispatcher = realGlobal[Symbol.for(`undici.globalDispatcher.${version}`)];
    if (!dispatcher || state.routedDispatchers.has(dispatcher)) continue;
    state.routedDispatchers.add(dispatcher);
    const dispatch = dispatcher.dispatch.bind(dispatcher);
    dispatcher.dispatch = (/** @type {Request} */ request, /** @type {unknown} */ handler) =>
      dispatch(routed(request), handler);
  }
}

/** @typedef {{origin: string | URL, path: string, headers?: string[] | Record<string, string>}} Request */

/** @param {Request} request */
function routed(request) {
  const block = currentBlock();
  if (!block) return request;
  const { origin, host } = new URL(request.origin);
  if (state.origins.has(origin)) return { ...request, origin: block.url };
  const headers = Array.isArray(request.headers)
    ? [...request.headers, "host", host]
    : { host, ...request.headers };
  return { ...request, origin: block.url, path: origin + request.path, headers };
}

module.exports = { runRouted, usersEnvironment };
