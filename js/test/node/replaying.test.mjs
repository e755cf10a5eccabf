import assert from "node:assert/strict";
import { once } from "node:events";
import { createServer } from "node:http";
import { test } from "node:test";
import { pathToFileURL } from "node:url";
import OpenAI from "openai";
import { WiretapeError, withTape } from "wiretape";
import { ANSWER, ask, HEALTHY, MODEL, QUESTION } from "../app.cjs";

/** @param {OpenAI} client */
async function answer(client) {
  const messages = [{ role: /** @type {const} */ ("user"), content: QUESTION }];
  let text = "";
  for await (const chunk of await client.chat.completions.create({ model: MODEL, messages, stream: true })) {
    text += chunk.choices[0]?.delta.content ?? "";
  }
  return text;
}

/** @param {import("wiretape").Tape} tape */
const outcomes = (tape) => tape.calls.map((call) => call.outcome);

test("the variables lead to the tape, and are put back afterwards", async () => {
  process.env.OPENAI_API_KEY = "the-users-own";
  const before = { ...process.env };
  const tape = await withTape(pathToFileURL(HEALTHY), async (tape) => {
    assert.notEqual(process.env.OPENAI_API_KEY, before.OPENAI_API_KEY);
    assert.equal(tape.env.OPENAI_BASE_URL, tape.baseURL);
    assert.equal(tape.calls.length, 0);
    assert.equal(await answer(new OpenAI()), ANSWER);
    assert.equal(tape.calls[0]?.text, ANSWER);
    return tape;
  });
  assert.deepEqual({ ...process.env }, before);
  assert.deepEqual(outcomes(tape), ["complete"]);
});

test("a client that was made before the block, or in an earlier one, reaches the open tape", async () => {
  const early = new OpenAI({ baseURL: "https://llm.invalid/v1", apiKey: "made-up" });
  const kept = await withTape(HEALTHY, async (tape) => {
    assert.equal(await answer(early), ANSWER);
    return new OpenAI({ baseURL: tape.baseURL });
  });
  await withTape(HEALTHY, async () => assert.match(await answer(kept), /^Choose Return\[/), {
    fault: "notice@2",
  });
});

test("a miss fails the test, even if the app swallows it", async () => {
  const missing = withTape(HEALTHY, () => ask("Something else?"));
  await assert.rejects(missing, WiretapeError);
  await assert.rejects(missing, /Something else.*WIRETAPE_MODE=update/s);
});

test("the test's own error is kept, and tells of the miss behind it", async () => {
  const failing = withTape(HEALTHY, async () => {
    await ask("Something else?");
    throw new RangeError("no answer");
  });
  await assert.rejects(failing, {
    name: "RangeError",
    message: /^no answer.*Something else/s,
    stack: /else/,
  });
});

test("a test that makes none of its tape's calls fails", () =>
  assert.rejects(
    withTape(HEALTHY, () => {}),
    /made none/,
  ));

test("blocks that overlap each get their own tape", async () => {
  const faults = { notice: "notice@2", incomplete: "end@2", http_error: "http:400" };
  let waiting = Object.keys(faults).length;
  const everyone = new EventTarget();
  const allOpen = once(everyone, "open");
  const blocks = Object.entries(faults).map(([outcome, fault]) =>
    withTape(
      HEALTHY,
      async (tape) => {
        if (--waiting === 0) everyone.dispatchEvent(new Event("open"));
        await allOpen;
        await ask();
        await ask(QUESTION, "https://llm.invalid/v1");
        assert.deepEqual(outcomes(tape), [outcome, outcome]);
      },
      { fault, fault_attempts: 2 },
    ),
  );
  await Promise.all(blocks);
  assert.equal(process.env.OPENAI_BASE_URL, undefined);
});

test("a server that was started earlier uses the one open tape, and is refused among several", async (t) => {
  const server = createServer(async (_, response) =>
    response.end(await ask().catch(({ cause }) => `${cause}`)),
  );
  await once(server.listen(0, "127.0.0.1"), "listening");
  t.after(() => server.close().closeAllConnections());
  const { port } = /** @type {import("node:net").AddressInfo} */ (server.address());
  const visit = async () => (await fetch(`http://127.0.0.1:${port}/help`)).text();
  await withTape(HEALTHY, async () => {
    assert.match(await visit(), /\[DONE\]/);
    await withTape(HEALTHY, async () => {
      await ask();
      assert.match(await visit(), /several were open/);
    });
  });
});

test("a mistake is named as JavaScript would write it", async () => {
  const nothing = () => {};
  await assert.rejects(withTape("absent.yaml", nothing), /absent\.yaml.*WIRETAPE_MODE=once/);
  await assert.rejects(withTape(HEALTHY, nothing, { fault_attempts: 0 }), /the option fault_attempts takes/);
  // @ts-expect-error
  await assert.rejects(withTape(HEALTHY, nothing, { falut: "cut" }), /no option falut/);
  // @ts-expect-error
  await assert.rejects(withTape(HEALTHY, { fault: "cut" }, nothing), TypeError);
});
