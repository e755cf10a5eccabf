"use strict";

const path = require("node:path");
const { fileURLToPath } = require("node:url");
const { WiretapeError, ask, askBlocking, runningCommand } = require("./command.cjs");
const { testName } = require("./naming.cjs");
const { runRouted, usersEnvironment } = require("./routing.cjs");

/** @type {typeof import("wiretape").withTape} */
async function withTape(file, body, { name, ...options } = {}) {
  if (!file || typeof body !== "function") {
    throw new TypeError("withTape takes a tape's path, a function, and then any options");
  }
  const tape = typeof file === "string" ? path.resolve(file) : fileURLToPath(file);
  const test = testName(tape, body, name);
  const env = usersEnvironment();
  const command = runningCommand(env);
  const opening = { type: "open", tape, test, options, env, cwd: process.cwd() };
  const { id, url, baseURL, variables } = await ask(command, opening);

  /** @type {import("wiretape").Tape} */
  const handle = {
    url,
    baseURL,
    get env() {
      return { ...usersEnvironment(), ...variables };
    },
    get calls() {
      return askBlocking(command, { type: "calls", id }).calls;
    },
  };

  const result = await runRouted({ tape, url, variables }, () => body(handle)).catch(async (error) => {
    const { failures } = await ask(command, { type: "close", id, passed: false }).catch((problem) => ({
      failures: problem.message,
    }));
    throw failures ? explained(error, `wiretape: ${failures}`) : error;
  });
  await ask(command, { type: "close", id, passed: true });
  return result;
}

/**
 * Adds to the test's own error what wiretape knows of its cause, such as a miss that the app swallowed.
 * @param {any} error
 * @param {string} explanation
 */
function explained(error, explanation) {
  if (typeof error?.message === "string") {
    const { message, stack } = error;
    const longer = `${message}\n\n${explanation}`;
    // Runners print one or the other.
    const longerStack = typeof stack === "string" ? stack.replace(message, () => longer) : stack;
    if (Reflect.set(error, "message", longer) && Reflect.set(error, "stack", longerStack)) return error;
  }
  return new WiretapeError(`${error}\n\n${explanation}`, { cause: error });
}

module.exports = { WiretapeError, withTape };
