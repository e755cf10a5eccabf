# What the demo's stand-in provider answers, in the order of SCENES in scenes.py.
wiretape: 3
calls:
  - reply:
      text: Air scatters blue light far more than red, so blue comes from everywhere.
      usage: {input: 640}
  - reply:
      tool_calls: [{name: find_order, arguments: {order_id: 4711}}]
      usage: {input: 640}
  - &notice
    reply: Open your order, choose the item, and then press Return.
    fault: notice@8
  # No fault writes a notice without brackets.
  - url: http://made-up.invalid/v1/chat/completions
    status: 200 OK
    headers: {Content-Type: text/event-stream, Transfer-Encoding: chunked}
    chunks:
      - [10, 'data: {"choices":[{"delta":{"content":"Your"}}]}↵↵']
      - [20, 'data: {"choices":[{"delta":{"content":" parcel"}}]}↵↵']
      - [30, 'data: {"choices":[{"delta":{"content":" left"}}]}↵↵']
      - [40, 'data: {"choices":[{"delta":{"content":" our"}}]}↵↵']
      - [50, 'data: {"choices":[{"delta":{"content":"\n\nError: upstream request failed"}}]}↵↵']
      - [60, 'data: {"choices":[{"delta":{},"finish_reason":"stop"}]}↵↵data: [DONE]↵↵']
    ending: clean
  - reply: The contract runs for two years, unless you cancel.
    fault: cut@7
  - reply: First open Settings. Second, choose Security.
    fault: end@5
  - reply: Thank you for writing. We have sent a new one.
    fault: stall@6:60
  - error: {status: 429, message: 'Rate limit reached, try again in 1s.', retry_after: 1}

  # The guard's two attempts.
  - *notice
  - reply:
      text: Open your order, choose the item, and then press Return.
      usage: {input: 640}
