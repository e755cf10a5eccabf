// Names the running test. A tape's calls name the tests that use them, so that recording one test again
// leaves the calls of the others alone.
"use strict";

const { createHook, executionAsyncResource } = require("node:async_hooks");
const { createHash } = require("node:crypto");
const path = require("node:path");

/** @typedef {{name: string, parent?: Task | null, suite?: Task}} Task A test or a suite. */

/** @type {Record<string, any>} */
const globals = globalThis;
/** @type {WeakMap<object, Task | undefined>} */
const nodeTestOf = new WeakMap();
/** @type {Map<string, number>} */
const uses = new Map();

// node:test does not say which test is running, but runs each as an async resource.
if (!(globals.__vitest_worker__ || globals.expect?.getState)) {
  createHook({
    init(_id, type, _trigger, resource) {
      const test =
        type === "Test" ? /** @type {Task} */ (resource) : nodeTestOf.get(executionAsyncResource());
      if (test) nodeTestOf.set(resource, test);
    },
  }).enable();
}

/**
 * Returns a name that no other block with this tape has, and that is the same in every run.
 * @param {string} tape
 * @param {Function} body Stands in for the title where the runner gives none.
 * @param {string} [chosen]
 */
function testName(tape, body, chosen) {
  const { file, title } = runningTest();
  const own = chosen || title || createHash("sha256").update(String(body)).digest("hex").slice(0, 8);
  const name = `${path.relative(path.dirname(tape), file)}::${own}`;
  const key = JSON.stringify([tape, name]);
  const count = (uses.get(key) ?? 0) + 1;
  uses.set(key, count);
  return count === 1 ? name : `${name} #${count}`;
}

/** @returns {{file: string, title?: string}} */
function runningTest() {
  if (globals.__vitest_worker__) {
    const { filepath, current } = globals.__vitest_worker__;
    // Of concurrent tests, vitest knows only the one that started last.
    return { file: filepath, title: current?.concurrent ? undefined : fullTitle(current) };
  }
  const jest = globals.expect?.getState?.();
  if (jest?.testPath) {
    return { file: jest.testPath, title: jest.currentConcurrentTestName?.() ?? jest.currentTestName };
  }
  return { file: process.argv[1] ?? ".", title: fullTitle(nodeTestOf.get(executionAsyncResource())) };
}

/** @param {Task | undefined} test */
function fullTitle(test) {
  const titles = [];
  // The root of node:test, whose parent is null, has no title of the user's.
  for (let task = test; task && task.parent !== null; task = task.parent ?? task.suite) {
    titles.unshift(task.name);
  }
  return titles.join(" > ");
}

module.exports = { testName };
