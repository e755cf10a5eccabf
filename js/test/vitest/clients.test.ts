import { createOpenAI } from "@ai-sdk/openai";
import { streamText } from "ai";
import OpenAI from "openai";
import { expect, test, vi } from "vitest";
import { withTape } from "wiretape";
import { ANSWER, ask, HEALTHY, MODEL, QUESTION } from "../app.cjs";

// As apps have it: made on import, before any block is open.
const provider = createOpenAI({ baseURL: "https://llm.invalid/v1", apiKey: "made-up" });

test("the openai package takes a notice for an answer, and the verdict does not", () =>
  withTape(
    HEALTHY,
    async (tape) => {
      const messages = [{ role: "user" as const, content: QUESTION }];
      const stream = await new OpenAI().chat.completions.create({ model: MODEL, messages, stream: true });
      let text = "";
      for await (const chunk of stream) text += chunk.choices[0]?.delta.content ?? "";
      expect(text).toMatch(/^Choose Return item\.\[/);
      expect(tape.calls).toMatchObject([{ outcome: "notice", failed: true }]);
    },
    { fault: "notice@3" },
  ));

test("the Vercel AI SDK is served", () =>
  withTape(
    HEALTHY,
    async () => expect(await streamText({ model: provider.chat(MODEL), prompt: QUESTION }).text).toBe(ANSWER),
    { ignore: "stream_options" },
  ));

test("fake timers do not hold a block up", async ({ onTestFinished }) => {
  vi.useFakeTimers();
  onTestFinished(() => void vi.useRealTimers());
  expect(await withTape(HEALTHY, () => ask())).toContain("[DONE]");
});
