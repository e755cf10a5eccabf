// The `wiretape worker` process behind this worker's tapes. It answers requests in the order they were sent.
"use strict";

const { MessageChannel, Worker, receiveMessageOnPort } = require("node:worker_threads");
const { shared } = require("./shared.cjs");

const MAX_BLOCKING_MS = 60_000;

/** @typedef {{reply: string, ended?: undefined} | {reply?: undefined, ended: string}} Message */

class WiretapeError extends Error {
  name = "WiretapeError";
}

class Command {
  /** @type {((message: Message) => void)[]} */
  #waiting = [];
  #posted = new Int32Array(new SharedArrayBuffer(4));
  #port;
  /** @type {Message | undefined} */
  end;

  /** @param {NodeJS.ProcessEnv} env */
  constructor(env) {
    const { port1, port2 } = new MessageChannel();
    const thread = new Worker(require.resolve("./pipe-thread.cjs"), {
      workerData: { port: port2, posted: this.#posted, env },
      transferList: [port2],
      // The test runner's loaders are of no use there.
      execArgv: [],
      env: {},
    });
    thread.on("error", (error) => this.#receive({ ended: String(error) })).unref();
    this.#port = port1.on("message", (message) => this.#receive(message));
  }

  /**
   * @param {object} request
   * @param {(message: Message) => void} onReply
   */
  send(request, onReply) {
    if (this.end) return onReply(this.end);
    this.#port.postMessage(JSON.stringify(request));
    this.#waiting.push(onReply);
    this.#port.ref();
  }

  /** Blocks the thread until every request has its reply. */
  drain() {
    while (this.#waiting.length > 0) {
      const count = Atomics.load(this.#posted, 0);
      const received = receiveMessageOnPort(this.#port);
      if (received) this.#receive(received.message);
      else if (Atomics.wait(this.#posted, 0, count, MAX_BLOCKING_MS) === "timed-out") return;
    }
  }

  /** @param {Message} message */
  #receive(message) {
    if (message.ended) this.end ??= message;
    for (const onReply of this.#waiting.splice(0, message.ended ? Infinity : 1)) onReply(message);
    // An idle process must not keep the tests from ending.
    if (this.#waiting.length === 0) this.#port.unref();
  }
}

/**
 * Returns the worker's process, and starts one if none is running.
 * @param {NodeJS.ProcessEnv} env
 */
function runningCommand(env) {
  const latest = shared("command", () => ({ command: new Command(env) }));
  if (latest.command.end) latest.command = new Command(env);
  return latest.command;
}

/**
 * @param {Command} command
 * @param {object} request
 */
async function ask(command, request) {
  return readReply(await new Promise((resolve) => command.send(request, resolve)));
}

/**
 * @param {Command} command
 * @param {object} request
 */
function askBlocking(command, request) {
  /** @type {Message} */
  let message = { ended: `The wiretape command did not reply in ${MAX_BLOCKING_MS / 1000} seconds.` };
  command.send(request, (received) => {
    message = received;
  });
  command.drain();
  return readReply(message);
}

/**
 * Parses here, and not in `Command`, so that under Jest the objects are those of the test's own realm.
 * @param {Message} message
 */
function readReply(message) {
  if (message.reply === undefined) throw new WiretapeError(message.ended);
  const reply = JSON.parse(message.reply).wiretape;
  if (reply.error) throw new WiretapeError(`wiretape: ${reply.error}`);
  return reply;
}

module.exports = { WiretapeError, ask, askBlocking, runningCommand };
