wiretape: 3
session: test
calls:
  - request:
      model: tai-4.1
      messages:
        - role: user
          content: Why is the sky blue on a clear day, and red at sunset?
      stream: true
    answer: The sky is blue.
    # verdict: complete
    url: https://llm.invalid/v1/chat/completions
    recorded: 2026-09-21T14:13:20.000Z
    status: 200 OK
    headers:
      Content-Type: text/event-stream
      Transfer-Encoding: chunked
    chunks:
      - [10, 'data: {"id":"chatcmpl-1","object":"chat.completion.chunk","created":1,"model":"tai-4.0.6P","choices":[{"index":0,"delta":{"content":"The"},"finish_reason":null}]}↵↵']
      - [20, 'data: {"id":"chatcmpl-1","object":"chat.completion.chunk","created":1,"model":"tai-4.0.6P","choices":[{"index":0,"delta":{"content":" sky"},"finish_reason":null}]}↵↵']
      - [30, 'data: {"id":"chatcmpl-1","object":"chat.completion.chunk","created":1,"model":"tai-4.0.6P","choices":[{"index":0,"delta":{"content":" is"},"finish_reason":null}]}↵↵']
      - [40, 'data: {"id":"chatcmpl-1","object":"chat.completion.chunk","created":1,"model":"tai-4.0.6P","choices":[{"index":0,"delta":{"content":" blue."},"finish_reason":null}]}↵↵']
      - [50, 'data: {"id":"chatcmpl-1","object":"chat.completion.chunk","created":1,"model":"tai-4.0.6P","choices":[{"index":0,"delta":{},"finish_reason":"stop"}]}↵↵']
      - [60, 'data: {"id":"chatcmpl-1","object":"chat.completion.chunk","created":1,"model":"tai-4.0.6P","choices":[],"usage":{"prompt_tokens":9,"completion_tokens":3,"total_tokens":12}}↵↵']
      - [70, 'data: [DONE]↵↵']
    headers_ms: 5
    duration_ms: 71
    ending: clean

  - extends: previous
    request: (as before)
    answer: The sky is[Generation failed, please retry]
    # verdict: notice (missing_usage). The text ends with [Generation failed, please retry], which is bracketed and names a failure, arrived in one piece after token-sized deltas, cuts into a sentence, came without the usage that was due, speaks of the service and has the form of this provider's notices.
    url: https://llm.invalid/v1/chat/completions
    recorded: 2026-09-21T14:13:21.000Z
    status: 200 OK
    headers:
      Content-Type: text/event-stream
      Transfer-Encoding: chunked
    chunks:
      - [10, 'data: {"id":"chatcmpl-1","object":"chat.completion.chunk","created":1,"model":"tai-4.0.6P","choices":[{"index":0,"delta":{"content":"The"},"finish_reason":null}]}↵↵']
      - [20, 'data: {"id":"chatcmpl-1","object":"chat.completion.chunk","created":1,"model":"tai-4.0.6P","choices":[{"index":0,"delta":{"content":" sky"},"finish_reason":null}]}↵↵']
      - [30, 'data: {"id":"chatcmpl-1","object":"chat.completion.chunk","created":1,"model":"tai-4.0.6P","choices":[{"index":0,"delta":{"content":" is"},"finish_reason":null}]}↵↵']
      - [40, 'data: {"id":"chatcmpl-1","object":"chat.completion.chunk","created":1,"model":"tai-4.0.6P","choices":[{"index":0,"delta":{"content":"[Generation failed, please retry]"},"finish_reason":null}]}↵↵']
      - [50, 'data: {"id":"chatcmpl-1","object":"chat.completion.chunk","created":1,"model":"tai-4.0.6P","choices":[{"index":0,"delta":{},"finish_reason":"stop"}]}↵↵']
      - [60, 'data: [DONE]↵↵']
    headers_ms: 5
    duration_ms: 61
    ending: clean

  - request:
      model: tai-4.1
      messages:
        - role: user
          content: Why?
      stream: true
    answer: The sky is
    # verdict: incomplete. The connection was cut after 3 events, without [DONE].
    url: https://llm.invalid/v1/chat/completions
    recorded: 2026-09-21T14:13:22.000Z
    status: 200 OK
    headers:
      Content-Type: text/event-stream
      Transfer-Encoding: chunked
    chunks:
      - [10, 'data: {"id":"chatcmpl-1","object":"chat.completion.chunk","created":1,"model":"tai-4.0.6P","choices":[{"index":0,"delta":{"content":"The"},"finish_reason":null}]}↵↵']
      - [20, 'data: {"id":"chatcmpl-1","object":"chat.completion.chunk","created":1,"model":"tai-4.0.6P","choices":[{"index":0,"delta":{"content":" sky"},"finish_reason":null}]}↵↵']
      - [30, 'data: {"id":"chatcmpl-1","object":"chat.completion.chunk","created":1,"model":"tai-4.0.6P","choices":[{"index":0,"delta":{"content":" is"},"finish_reason":null}]}↵↵']
      - [40, 'data: {"choices":[{"delta":{"content":"', !!binary 6Zs=]
    headers_ms: 5
    duration_ms: 41
    ending: upstream_cut

  - extends: previous
    request:
      model: claude-sonnet-4-5
      max_tokens: 100
    answer:
      tool_calls:
        - name: get_weather
          arguments: '{"city":"İzmir"}'
    # verdict: complete (unknown_tool)
    url: https://llm.invalid/v1/messages
    recorded: 2026-09-21T14:13:23.000Z
    status: 200 OK
    headers:
      Content-Type: text/event-stream
      Transfer-Encoding: chunked
    chunks:
      - [10, 'event: message_start↵data: {"type":"message_start","message":{"id":"msg_1","type":"message","role":"assistant","model":"claude-sonnet-4-5","content":[],"stop_reason":null,"stop_sequence":null,"usage":{"input_tokens":9,"output_tokens":1}}}↵↵']
      - [20, 'event: ping↵data: {"type":"ping"}↵↵']
      - [30, 'event: content_block_start↵data: {"type":"content_block_start","index":0,"content_block":{"type":"tool_use","id":"toolu_1","name":"get_weather","input":{}}}↵↵']
      - [40, 'event: content_block_delta↵data: {"type":"content_block_delta","index":0,"delta":{"type":"input_json_delta","partial_json":""}}↵↵']
      - [50, 'event: content_block_delta↵data: {"type":"content_block_delta","index":0,"delta":{"type":"input_json_delta","partial_json":"{\"city\""}}↵↵']
      - [60, 'event: content_block_delta↵data: {"type":"content_block_delta","index":0,"delta":{"type":"input_json_delta","partial_json":":\"İz"}}↵↵']
      - [70, 'event: content_block_delta↵data: {"type":"content_block_delta","index":0,"delta":{"type":"input_json_delta","partial_json":"mir\"}"}}↵↵']
      - [80, 'event: content_block_stop↵data: {"type":"content_block_stop","index":0}↵↵']
      - [90, 'event: message_delta↵data: {"type":"message_delta","delta":{"stop_reason":"tool_use","stop_sequence":null},"usage":{"output_tokens":4}}↵↵']
      - [100, 'event: message_stop↵data: {"type":"message_stop"}↵↵']
    headers_ms: 5
    duration_ms: 101
    ending: clean

  - extends: previous
    request:
      model: tai-4.1
      max_tokens: (left out)
    # verdict: http_error (redacted). The server answered HTTP 401: bad key ************.
    url: https://llm.invalid/v1/chat/completions
    recorded: 2026-09-21T14:13:24.000Z
    marks: [redacted]
    status: 401
    headers:
      Content-Length: 32
    chunks:
      - [10, '{"error":"bad key ************"}']
    headers_ms: 5
    duration_ms: 11
    ending: clean

  - extends: previous
    request: (as before)
    # verdict: unreachable. No response came from the server: Connection refused.
    url: https://llm.invalid/v1/chat/completions
    recorded: 2026-09-21T14:13:25.000Z
    duration_ms: 3
    detail: Connection refused
    ending: connect_failed

  - extends: previous
    request: (as before)
    answer: The sky is blue.
    # verdict: complete
    url: https://llm.invalid/v1/chat/completions
    recorded: 2026-09-21T14:13:26.000Z
    session: imported
    status: 200 OK
    headers:
      Content-Type: text/event-stream
      Transfer-Encoding: chunked
    chunks:
      - [null, 'data: {"id":"chatcmpl-1","object":"chat.completion.chunk","created":1,"model":"tai-4.0.6P","choices":[{"index":0,"delta":{"content":"The"},"finish_reason":null}]}↵↵data: {"id":"chatcmpl-1","object":"chat.completion.chunk","created":1,"model":"tai-4.0.6P","choices":[{"index":0,"delta":{"content":" sky"},"finish_reason":null}]}↵↵data: {"id":"chatcmpl-1","object":"chat.completion.chunk","created":1,"model":"tai-4.0.6P","choices":[{"index":0,"delta":{"content":" is"},"finish_reason":null}]}↵↵data: {"id":"chatcmpl-1","object":"chat.completion.chunk","created":1,"model":"tai-4.0.6P","choices":[{"index":0,"delta":{"content":" blue."},"finish_reason":null}]}↵↵data: {"id":"chatcmpl-1","object":"chat.completion.chunk","created":1,"model":"tai-4.0.6P","choices":[{"index":0,"delta":{},"finish_reason":"stop"}]}↵↵data: {"id":"chatcmpl-1","object":"chat.completion.chunk","created":1,"model":"tai-4.0.6P","choices":[],"usage":{"prompt_tokens":9,"completion_tokens":3,"total_tokens":12}}↵↵data: [DONE]↵↵']
    headers_ms: 5
    ending: clean

  - extends: previous
    request: (as before)
    answer: The sky is
    # verdict: unknown. Part of the response is missing, because whatever recorded it could not keep all of it.
    url: https://llm.invalid/v1/chat/completions
    recorded: 2026-09-21T14:13:27.000Z
    marks: [lost]
    status: 200 OK
    headers:
      Content-Type: text/event-stream
      Transfer-Encoding: chunked
    chunks:
      - [10, 'data: {"id":"chatcmpl-1","object":"chat.completion.chunk","created":1,"model":"tai-4.0.6P","choices":[{"index":0,"delta":{"content":"The"},"finish_reason":null}]}↵↵']
      - [20, 'data: {"id":"chatcmpl-1","object":"chat.completion.chunk","created":1,"model":"tai-4.0.6P","choices":[{"index":0,"delta":{"content":" sky"},"finish_reason":null}]}↵↵']
      - [30, 'data: {"id":"chatcmpl-1","object":"chat.completion.chunk","created":1,"model":"tai-4.0.6P","choices":[{"index":0,"delta":{"content":" is"},"finish_reason":null}]}↵↵']
    headers_ms: 5
    duration_ms: 31
    ending: recorder_stopped

  - request:
      model: tai-4.1
      messages:
        - role: user
          content: How?
      stream: true
    answer: The sky is[Generation failed, please retry]
    # verdict: notice (missing_usage). The text ends with [Generation failed, please retry], which is bracketed and names a failure, arrived in one piece after token-sized deltas, cuts into a sentence, came without the usage that was due, speaks of the service and has the form of this provider's notices.
    url: http://127.0.0.1:49351/v1/chat/completions
    recorded: 2026-12-26T11:07:51.498Z
    session: guarded
    tags:
      team: search
    status: 200 OK
    headers:
      Content-Type: text/event-stream
      Transfer-Encoding: chunked
    chunks:
      - [1, 'data: {"id":"chatcmpl-1","object":"chat.completion.chunk","created":1,"model":"tai-4.0.6P","choices":[{"index":0,"delta":{"content":"The"},"finish_reason":null}]}↵↵']
      - [1, 'data: {"id":"chatcmpl-1","object":"chat.completion.chunk","created":1,"model":"tai-4.0.6P","choices":[{"index":0,"delta":{"content":" sky"},"finish_reason":null}]}↵↵']
      - [2, 'data: {"id":"chatcmpl-1","object":"chat.completion.chunk","created":1,"model":"tai-4.0.6P","choices":[{"index":0,"delta":{"content":" is"},"finish_reason":null}]}↵↵']
      - [2, 'data: {"id":"chatcmpl-1","object":"chat.completion.chunk","created":1,"model":"tai-4.0.6P","choices":[{"index":0,"delta":{"content":"[Generation failed, please retry]"},"finish_reason":null}]}↵↵']
      - [2, 'data: {"id":"chatcmpl-1","object":"chat.completion.chunk","created":1,"model":"tai-4.0.6P","choices":[{"index":0,"delta":{},"finish_reason":"stop"}]}↵↵']
      - [2, 'data: [DONE]↵↵']
    headers_ms: 1
    duration_ms: 2
    guard: retried
    ending: clean

  - extends: previous
    request: (as before)
    answer: The sky is blue.
    # verdict: complete
    url: http://127.0.0.1:49351/v1/chat/completions
    recorded: 2026-12-26T11:07:51.681Z
    session: guarded
    tags:
      team: search
    status: 200 OK
    headers:
      Content-Type: text/event-stream
      Transfer-Encoding: chunked
    chunks:
      - [1, 'data: {"id":"chatcmpl-1","object":"chat.completion.chunk","created":1,"model":"tai-4.0.6P","choices":[{"index":0,"delta":{"content":"The"},"finish_reason":null}]}↵↵']
      - [1, 'data: {"id":"chatcmpl-1","object":"chat.completion.chunk","created":1,"model":"tai-4.0.6P","choices":[{"index":0,"delta":{"content":" sky"},"finish_reason":null}]}↵↵']
      - [1, 'data: {"id":"chatcmpl-1","object":"chat.completion.chunk","created":1,"model":"tai-4.0.6P","choices":[{"index":0,"delta":{"content":" is"},"finish_reason":null}]}↵↵']
      - [1, 'data: {"id":"chatcmpl-1","object":"chat.completion.chunk","created":1,"model":"tai-4.0.6P","choices":[{"index":0,"delta":{"content":" blue."},"finish_reason":null}]}↵↵']
      - [1, 'data: {"id":"chatcmpl-1","object":"chat.completion.chunk","created":1,"model":"tai-4.0.6P","choices":[{"index":0,"delta":{},"finish_reason":"stop"}]}↵↵']
      - [1, 'data: {"id":"chatcmpl-1","object":"chat.completion.chunk","created":1,"model":"tai-4.0.6P","choices":[],"usage":{"prompt_tokens":9,"completion_tokens":3,"total_tokens":12}}↵↵']
      - [1, 'data: [DONE]↵↵']
    headers_ms: 0
    duration_ms: 1
    ending: clean

  - request:
      model: tai-4.1
      messages:
        - role: user
          content: When?
      stream: true
    answer: The sky is
    # verdict: incomplete. The connection was cut after 3 events, without [DONE].
    url: http://127.0.0.1:49351/v1/chat/completions
    recorded: 2026-12-26T11:07:51.683Z
    session: guarded
    tags:
      team: search
    status: 200 OK
    headers:
      Content-Type: text/event-stream
      Transfer-Encoding: chunked
    chunks:
      - [0, 'data: {"id":"chatcmpl-1","object":"chat.completion.chunk","created":1,"model":"tai-4.0.6P","choices":[{"index":0,"delta":{"content":"The"},"finish_reason":null}]}↵↵']
      - [0, 'data: {"id":"chatcmpl-1","object":"chat.completion.chunk","created":1,"model":"tai-4.0.6P","choices":[{"index":0,"delta":{"content":" sky"},"finish_reason":null}]}↵↵']
      - [0, 'data: {"id":"chatcmpl-1","object":"chat.completion.chunk","created":1,"model":"tai-4.0.6P","choices":[{"index":0,"delta":{"content":" is"},"finish_reason":null}]}↵↵']
    headers_ms: 0
    duration_ms: 1
    detail: the server closed the connection
    guard: retried
    ending: upstream_cut

  - extends: previous
    request: (as before)
    answer: The sky is
    # verdict: incomplete (recorder_lag). The response ended cleanly after 3 events, without [DONE].
    url: http://127.0.0.1:49351/v1/chat/completions
    recorded: 2026-12-26T11:07:51.847Z
    session: guarded
    tags:
      team: search
    status: 200 OK
    headers:
      Content-Type: text/event-stream
      Transfer-Encoding: chunked
    chunks:
      - [1, 'data: {"id":"chatcmpl-1","object":"chat.completion.chunk","created":1,"model":"tai-4.0.6P","choices":[{"index":0,"delta":{"content":"The"},"finish_reason":null}]}↵↵']
      - [1, 'data: {"id":"chatcmpl-1","object":"chat.completion.chunk","created":1,"model":"tai-4.0.6P","choices":[{"index":0,"delta":{"content":" sky"},"finish_reason":null}]}↵↵']
      - [1, 'data: {"id":"chatcmpl-1","object":"chat.completion.chunk","created":1,"model":"tai-4.0.6P","choices":[{"index":0,"delta":{"content":" is"},"finish_reason":null}]}↵↵']
    headers_ms: 0
    duration_ms: 1
    lagged: true
    guard: raised
    ending: clean

  - request:
      type: response.create
      model: gpt-5
      input: []
      generate: false
    # verdict: complete
    url: http://127.0.0.1:33223/v1/responses
    method: GET
    recorded: 2026-12-26T11:07:52.944Z
    session: sockets
    connection: a70c0c41b9ad41079e6d00d9b4685de4
    request_headers:
      Upgrade: websocket
    status: 101 Switching Protocols
    headers:
      Upgrade: websocket
      Connection: Upgrade
      Sec-WebSocket-Accept: jFnU3Xb0MstyIiT5papKY7eVcz4=
    chunks:
      - [0, '{"type": "response.created", "response": {"id": "resp_0", "object": "response", "model": "gpt-5", "status": "in_progress", "output": []}}']
      - [0, '{"type": "response.completed", "response": {"id": "resp_0", "object": "response", "model": "gpt-5", "status": "completed", "output": [], "usage": {"input_tokens": 9, "output_tokens": 0}}}']
    duration_ms: 0
    ending: clean

  - request:
      type: response.create
      input: Why?
      model: gpt-5
    answer: The sky is blue.
    # verdict: complete
    url: http://127.0.0.1:33223/v1/responses
    method: GET
    recorded: 2026-12-26T11:07:52.944Z
    session: sockets
    connection: a70c0c41b9ad41079e6d00d9b4685de4
    request_headers:
      Upgrade: websocket
    status: 101 Switching Protocols
    headers:
      Upgrade: websocket
      Connection: Upgrade
      Sec-WebSocket-Accept: jFnU3Xb0MstyIiT5papKY7eVcz4=
    chunks:
      - [0, '{"type": "response.created", "response": {"id": "resp_1", "object": "response", "model": "gpt-5", "status": "in_progress", "output": []}}']
      - [0, '{"type": "response.output_item.added", "output_index": 0, "item": {"id": "msg_1", "type": "message", "role": "assistant", "content": []}}']
      - [0, '{"type": "response.content_part.added", "output_index": 0, "content_index": 0, "item_id": "msg_1", "part": {"type": "output_text", "text": "", "annotations": []}}']
      - [0, '{"type": "response.output_text.delta", "output_index": 0, "content_index": 0, "item_id": "msg_1", "delta": "The"}']
      - [0, '{"type": "response.output_text.delta", "output_index": 0, "content_index": 0, "item_id": "msg_1", "delta": " sky"}']
      - [0, '{"type": "response.output_text.delta", "output_index": 0, "content_index": 0, "item_id": "msg_1", "delta": " is"}']
      - [0, '{"type": "response.output_text.delta", "output_index": 0, "content_index": 0, "item_id": "msg_1", "delta": " blue."}']
      - [0, '{"type": "response.output_item.done", "output_index": 0, "item": {"id": "msg_1", "type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "The sky is blue.", "annotations": []}]}}']
      - [0, '{"type": "response.completed", "response": {"id": "resp_1", "object": "response", "model": "gpt-5", "status": "completed", "output": [], "usage": {"input_tokens": 9, "output_tokens": 4}}}']
    duration_ms: 0
    ending: clean

  - request:
      type: response.create
      input: close
      model: gpt-5
    answer: The sky
    # verdict: incomplete. The connection was cut after 5 events, without response.completed: the server closed the socket with code 1011 out of memory.
    url: http://127.0.0.1:33223/v1/responses
    method: GET
    recorded: 2026-12-26T11:07:52.945Z
    session: sockets
    connection: a70c0c41b9ad41079e6d00d9b4685de4
    request_headers:
      Upgrade: websocket
    status: 101 Switching Protocols
    headers:
      Upgrade: websocket
      Connection: Upgrade
      Sec-WebSocket-Accept: jFnU3Xb0MstyIiT5papKY7eVcz4=
    chunks:
      - [0, '{"type": "response.created", "response": {"id": "resp_2", "object": "response", "model": "gpt-5", "status": "in_progress", "output": []}}']
      - [0, '{"type": "response.output_item.added", "output_index": 0, "item": {"id": "msg_2", "type": "message", "role": "assistant", "content": []}}']
      - [0, '{"type": "response.content_part.added", "output_index": 0, "content_index": 0, "item_id": "msg_2", "part": {"type": "output_text", "text": "", "annotations": []}}']
      - [0, '{"type": "response.output_text.delta", "output_index": 0, "content_index": 0, "item_id": "msg_2", "delta": "The"}']
      - [0, '{"type": "response.output_text.delta", "output_index": 0, "content_index": 0, "item_id": "msg_2", "delta": " sky"}']
    notes:
      - {kind: server_close, after: 5, ms: 0, data: ["\u0003", !!binary 8w==, 'out of memory']}
    duration_ms: 0
    detail: the server closed the socket with code 1011 out of memory
    ending: upstream_cut

  - request:
      - type: session.update
        session:
          type: realtime
          instructions: Be brief.
        event_id: '3f27df2e8bbb4dab97a74adca4e1785f'
      - type: conversation.item.create
        item:
          type: message
          role: user
          content:
            - type: input_text
              text: Why?
      - type: response.create
    answer: The sky is blue.
    # verdict: complete (redacted)
    url: http://127.0.0.1:33223/v1/realtime?model=gpt-realtime
    method: GET
    recorded: 2026-12-26T11:07:53.084Z
    session: sockets
    marks: [redacted]
    connection: f7af57c1c43d4ca98e25c83aabf29b28
    request_headers:
      Upgrade: websocket
    status: 101 Switching Protocols
    headers:
      Upgrade: websocket
      Connection: Upgrade
      Sec-WebSocket-Accept: '09jHGUd9RgC+IGm/yFI2LTb8Pw4='
    chunks:
      - [0, '{"type": "response.created", "response": {"id": "resp_2", "object": "realtime.response", "status": "in_progress", "output": []}}']
      - [0, '{"type": "response.output_audio_transcript.delta", "response_id": "resp_2", "item_id": "item_1", "output_index": 0, "content_index": 0, "delta": "The"}']
      - [0, '{"type": "response.output_audio_transcript.delta", "response_id": "resp_2", "item_id": "item_1", "output_index": 0, "content_index": 0, "delta": " sky"}']
      - [0, '{"type": "response.output_audio_transcript.delta", "response_id": "resp_2", "item_id": "item_1", "output_index": 0, "content_index": 0, "delta": " is"}']
      - [0, '{"type": "response.output_audio_transcript.delta", "response_id": "resp_2", "item_id": "item_1", "output_index": 0, "content_index": 0, "delta": " blue."}']
      - [0, '{"type": "response.output_audio.delta", "response_id": "resp_2", "item_id": "item_1", "output_index": 0, "content_index": 0, "delta": "AAAA"}']
      - [0, '{"type": "response.done", "response": {"id": "resp_2", "object": "realtime.response", "status": "completed", "output": [], "status_details": {}, "usage": {"input_tokens": 100, "output_tokens": 50, "input_token_details": {"audio_tokens": 80}}}}']
    notes:
      - {kind: before, after: 0, ms: 0, data: ['{"type": "session.created", "session": {"client_secret": "**************"}}']}
      - {kind: before, after: 1, ms: 0, data: ['{"type": "session.updated", "session": {}}']}
    duration_ms: 0
    ending: clean

  - request:
      - type: input_audio_buffer.append
        audio: AAAA
      - type: input_audio_buffer.commit
    answer: The sky is blue.
    # verdict: complete
    url: http://127.0.0.1:33223/v1/realtime?model=gpt-realtime
    method: GET
    recorded: 2026-12-26T11:07:53.085Z
    session: sockets
    connection: f7af57c1c43d4ca98e25c83aabf29b28
    request_headers:
      Upgrade: websocket
    status: 101 Switching Protocols
    headers:
      Upgrade: websocket
      Connection: Upgrade
      Sec-WebSocket-Accept: '09jHGUd9RgC+IGm/yFI2LTb8Pw4='
    chunks:
      - [0, '{"type": "response.created", "response": {"id": "resp_4", "object": "realtime.response", "status": "in_progress", "output": []}}']
      - [0, '{"type": "response.output_audio_transcript.delta", "response_id": "resp_4", "item_id": "item_1", "output_index": 0, "content_index": 0, "delta": "The"}']
      - [0, '{"type": "response.output_audio_transcript.delta", "response_id": "resp_4", "item_id": "item_1", "output_index": 0, "content_index": 0, "delta": " sky"}']
      - [0, '{"type": "response.output_audio_transcript.delta", "response_id": "resp_4", "item_id": "item_1", "output_index": 0, "content_index": 0, "delta": " is"}']
      - [0, '{"type": "response.output_audio_transcript.delta", "response_id": "resp_4", "item_id": "item_1", "output_index": 0, "content_index": 0, "delta": " blue."}']
      - [0, '{"type": "response.output_audio.delta", "response_id": "resp_4", "item_id": "item_1", "output_index": 0, "content_index": 0, "delta": "AAAA"}']
      - [0, '{"type": "response.done", "response": {"id": "resp_4", "object": "realtime.response", "status": "completed", "output": [], "status_details": {}, "usage": {"input_tokens": 100, "output_tokens": 50, "input_token_details": {"audio_tokens": 80}}}}']
    notes:
      - {kind: before, after: 0, ms: 0, data: ['{"type": "rate_limits.updated", "rate_limits": []}']}
      - {kind: before, after: 2, ms: 0, data: ['{"type": "input_audio_buffer.committed"}']}
      - {kind: client_close, after: 7, ms: 2, data: ["\u0003", !!binary 6A==]}
    duration_ms: 0
    ending: clean

  - when: weather
    reply:
      reasoning: I need the forecast.
      tool_calls: [{name: forecast, arguments: {city: Oslo}, id: call_1}]
      usage: {input: 20, output: 9}
  - reply: {text: It was a dark, stop: token_limit}
  - reply: Choose Return item in the menu.
    fault: notice@2
  - error: {status: 429, message: Slow down., retry_after: 2}
