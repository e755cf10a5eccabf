// Runs clients as tests/support/sdks.py does. Each is an async generator of text, given an origin and a prompt.
import { json } from "node:stream/consumers";

const HUNG_MS = 45_000;
export const apiKey = "made-up";
export const user = (content) => [{ role: "user", content }];

export async function askAll(clients) {
  async function ask([client, origin, prompt]) {
    let text = "";
    try {
      for await (const piece of clients[client](origin, prompt)) text += piece ?? "";
    } catch (error) {
      return [text, `${error.name}: ${error.message} ${error.code} ${error.type}`];
    }
    return [text, null];
  }
  const cases = await json(process.stdin);
  const hung = new Promise((resolve) => setTimeout(resolve, HUNG_MS, ["hung", null]));
  const results = await Promise.all(cases.map((each) => Promise.race([ask(each), hung])));
  // Kept connections would hold the process.
  process.stdout.write(JSON.stringify(results), () => process.exit());
}

export function openaiClients(name, OpenAI) {
  const client = (origin) => new OpenAI({ baseURL: `${origin}/v1`, apiKey });
  return {
    async *[`${name}_chat`](origin, prompt) {
      const request = { model: "m", messages: user(prompt), stream: true };
      for await (const chunk of await client(origin).chat.completions.create(request)) {
        yield chunk.choices[0]?.delta.content;
      }
    },
    async *[`${name}_responses`](origin, prompt) {
      const request = { model: "m", input: prompt, stream: true };
      for await (const event of await client(origin).responses.create(request)) yield event.delta;
    },
  };
}
