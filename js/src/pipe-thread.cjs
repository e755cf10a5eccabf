// Runs `wiretape worker`, and passes its requests and replies on. This is a thread of its own so that the
// test's thread can block for a reply, which `tape.calls` has to.
"use strict";

const { spawn } = require("node:child_process");
const { createInterface } = require("node:readline");
const { workerData } = require("node:worker_threads");

const HOW_TO_INSTALL =
  "Install it with `uv tool install ./slim` or `pipx install ./slim` in a clone of wiretape's repository";

/** @type {{port: import("node:worker_threads").MessagePort, posted: Int32Array, env: NodeJS.ProcessEnv}} */
const { port, posted, env } = workerData;

/** @param {import("./command.cjs").Message} message */
function post(message) {
  port.postMessage(message);
  Atomics.add(posted, 0, 1);
  Atomics.notify(posted, 0);
}

// Its input closes when this process ends, however that happens, and then it ends too.
const child = spawn("wiretape", ["worker"], { env, stdio: ["pipe", "pipe", "inherit"] });
let hasReplied = false;

child.on("error", (/** @type {NodeJS.ErrnoException} */ error) => {
  const why = error.code === "ENOENT" ? "is not on the PATH" : `could not be started (${error.message})`;
  post({ ended: `The wiretape command ${why}. ${HOW_TO_INSTALL}.` });
});
child.on("close", (status, signal) => {
  const hint = hasReplied ? "" : ` This package needs its version 0.3 or later. ${HOW_TO_INSTALL}.`;
  post({ ended: `The wiretape command ended with ${signal ?? `status ${status}`}.${hint}` });
  port.close();
});
// Writing fails only once it has ended, which is reported above.
child.stdin.on("error", () => {});

port.on("message", (request) => child.stdin.write(`${request}\n`));
createInterface({ input: child.stdout }).on("line", (line) => {
  if (!line.startsWith('{"wiretape":')) return;
  hasReplied = true;
  post({ reply: line });
});
