const { expect, test } = require("@jest/globals");
const { withTape } = require("wiretape");
const { ask, HEALTHY, QUESTION } = require("../app.cjs");

test("the variables and fetch lead to the tape from inside Jest's sandbox", () =>
  withTape(HEALTHY, async (tape) => {
    await ask();
    await ask(QUESTION, "https://llm.invalid/v1");
    expect(tape.calls.map((call) => call.warnings)).toStrictEqual([[], []]);
  }));

test("a miss is an Error there", async () => {
  await expect(withTape(HEALTHY, () => ask("Something else?"))).rejects.toBeInstanceOf(Error);
});
