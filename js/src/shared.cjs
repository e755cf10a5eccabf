// What every copy of this package in one worker has in common. Jest loads a copy for each test file, each
// with a `globalThis` of its own.
"use strict";

const { runInThisContext } = require("node:vm");

/** @type {typeof globalThis & Record<symbol, any>} */
const realGlobal = runInThisContext("globalThis");

/**
 * Returns the worker's one value of this name, and makes it if there is none yet.
 * @template T
 * @param {string} name
 * @param {() => T} make
 * @returns {T}
 */
function shared(name, make) {
  const key = Symbol.for(`wiretape.${name}`);
  realGlobal[key] ??= make();
  return realGlobal[key];
}

module.exports = { realGlobal, shared };
