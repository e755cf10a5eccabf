import { test } from "vitest";
import { withTape } from "wiretape";
import { ask, HEALTHY } from "../app.cjs";

test.concurrent.for([
  ["notice@2", "notice"],
  ["end@2", "incomplete"],
  ["error@2", "stream_error"],
])("%s is judged %s", ([fault, outcome], { expect }) =>
  withTape(
    HEALTHY,
    async (tape) => {
      await ask();
      expect(tape.calls).toMatchObject([{ outcome }]);
    },
    { fault },
  ),
);
