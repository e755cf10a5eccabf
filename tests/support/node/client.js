// The same app as clients.py, on Node's official SDK. The first argument is a fixed URL.
import OpenAI from "openai";

const client = new OpenAI({ baseURL: process.argv[2], apiKey: "made-up", maxRetries: 0 });

for (const content of ["Why?", "notice", "cut"]) {
  let text = "";
  try {
    const question = { model: "tai-4.1", messages: [{ role: "user", content }], stream: true };
    for await (const chunk of await client.chat.completions.create(question)) {
      text += chunk.choices[0]?.delta.content ?? "";
    }
  } catch (error) {
    text = ` raised ${error.constructor.name}`;
  }
  console.log(JSON.stringify(text));
}
