import gzip
import json
from pathlib import Path

import pytest
from msgspec.structs import replace

from tests.support import chat, corpus, dialects
from tests.support.command import calls, invoke, refusal
from tests.support.runs import BLOCKS, Agent, anthropic_call, asking_about, in_order, interleaved, said
from wiretape.providers.prompts import read_prompt

TASK = "Find every use of the old API"
REMINDER = "<system-reminder>\nToday is a Monday.\n</system-reminder>"


def told(database, *recordings):
    chat.store(database, *sorted(recordings, key=lambda call: call.started_us))
    return json.loads(invoke("show", "--session", "test", "--json").stdout)


def turns(database, *recordings):
    return [turn for each in told(database, *recordings)["conversations"] for turn in each["turns"]]


def delegating():
    lead, helper = Agent("Migrate the project"), Agent(TASK, "You search.")
    lead.use(("delegate", {"prompt": TASK}, "It is in api.py"), ("read", {"path": "x"}, "contents of x"))
    helper.use(("grep", {"for": "old_api"}, "api.py:3"))
    helper.answer("Look in the third line.")
    lead.fail()
    lead.answer("Migrated it.")
    return [*lead.calls, *helper.calls]


def test_a_run_is_told_once_with_its_sub_agent_apart(database):
    run = told(database, *delegating())
    lead, helper = run["conversations"]
    assert (helper["started_by"], [turn["call"]["id"] for turn in helper["turns"]]) == (1, [2, 3])
    assert [(tool["name"], tool["result"], tool["sub_agents"]) for tool in lead["turns"][0]["tools"]] == [
        ("delegate", "It is in api.py", [2]),
        ("read", "contents of x", []),
    ]
    last = lead["turns"][1]
    assert (last["asked"], last["instructions"], last["call"]["retry_of"]) == ([], None, 4)
    assert [failure["outcome"] for failure in last["failures"]] == ["incomplete"]
    assert [run["totals"][name] for name in ("calls", "failed", "retries", "input_tokens")] == [5, 1, 1, 36]
    text = invoke("show", "--session", "test").stdout
    for once in "Migrate the project", "contents of x", "api.py:3", "Be brief.", "sub-agent of call 1":
        assert text.count(once) == 1
    assert text.index("Migrated it.") < text.index("api.py:3")


def test_a_short_branch_leaves_the_conversation_whole(database):
    agent, aside = Agent("Go"), Agent("Go")
    agent.answer("Gone.")
    aside.history = list(agent.history)
    aside.ask("Suggest a title").answer("Going")
    agent.ask("On").answer("On.")
    agent.ask("More").answer("More.")
    main, branch = told(database, *agent.calls, *aside.calls)["conversations"]
    assert ([turn["call"]["id"] for turn in main["turns"]], branch["branches_from"]) == ([1, 3, 4], 1)
    assert [part["text"] for part in branch["turns"][0]["asked"]] == ["Suggest a title"]


def test_history_from_before_the_recording_is_told_once(database):
    agent = Agent("First question")
    agent.answer("First answer")
    agent.ask("Second").answer("Two")
    agent.ask("Third").answer("Three")
    asked = [[part["text"] for part in turn["asked"]] for turn in turns(database, *agent.calls[1:])]
    assert asked == [["First question", "First answer", "Second"], ["Third"]]


def test_an_open_call_and_a_pruned_one_keep_their_places(database):
    agent = Agent("Go")
    agent.answer("Gone.")
    agent.ask("On").answer("On.")
    agent.ask("More").answer("More to come")
    chat.store(database, agent.calls[0])
    invoke("prune", "--session", "test", "--bodies-only")
    run = told(database, agent.calls[1], replace(agent.calls[2], chunks=agent.calls[2].chunks[:2], end=None))
    (conversation,) = run["conversations"]
    assert [turn["call"]["outcome"] for turn in conversation["turns"]] == ["complete"] * 2 + ["in_progress"]
    assert "More to come" in invoke("show", "--session", "test").stdout
    assert [call["id"] for call in calls("--grep", "TO COME")] == [3]


def test_recorded_text_is_abridged_and_cannot_steer_the_terminal(database):
    agent = Agent("\x1b[2Jhello\nTurn 7")
    agent.use(("cat", {}, "\n".join(f"line {number}" for number in range(500))))
    agent.answer("Done.")
    chat.store(database, *agent.calls)
    shown = invoke("show", "--session", "test")
    assert "\\x1b[2Jhello" in shown.stdout
    assert "\nTurn 7" not in shown.stdout
    assert "line 499" in shown.stdout
    assert "line 250" not in shown.stdout
    assert "--full" in shown.stderr
    assert "line 250" in invoke("show", "--session", "test", "--full").stdout


def test_the_prompt_is_the_question_whatever_the_client_adds(database):
    blocks = [{"type": "text", "text": text} for text in (REMINDER, "Why is it red?")]
    body = chat.question(
        messages=[said("user", blocks), said("system", "Use the tools."), said("user", REMINDER)]
    )
    agent = Agent("What is in x?")
    agent.use(("read", {}, "contents of x"))
    chat.store(database, chat.recording(body=body), agent.answer("Little."))
    assert [call["prompt"] for call in calls("--full")] == ["Why is it red?", "contents of x"]
    assert "Question\n  What is in x?" in invoke("show", 2).stdout


@pytest.mark.parametrize(
    ("words", "expected"),
    [("run_tests", [1]), ("second line", [1]), ("zebra", [2]), ("QUOTA", [4]), ("c++", [2]), ("C#", [3])],
)
def test_search_reaches_tools_errors_and_symbols(database, words, expected):
    agent = Agent("Check the code")
    agent.use(("run_tests", {"script": "first\nsecond line"}, "a zebra"), ("lint", {}, "clean"))
    agent.answer("It is C++.")
    agent.ask("And?").answer("Not C#, nor C.")
    error = chat.recording([b'{"error": {"message": "Over quota"}}'], status=429, headers=())
    chat.store(database, *agent.calls, error)
    assert [call["id"] for call in calls("--grep", words)] == expected


def change_instructions(agent):
    agent.history[0] = said("system", "Be brief. It is 10:05.")


def reorder_tools(agent):
    agent.settings["tools"] = agent.settings["tools"][::-1]


def edit_history(agent):
    agent.history[1] = said("user", "Stop")


@pytest.mark.parametrize(
    ("change", "place"),
    [
        (change_instructions, "the instructions (messages[0])"),
        (reorder_tools, "the order of the tools"),
        (edit_history, "messages[1]"),
        (lambda agent: agent.settings.update(model="tai-5"), "the model"),
        (lambda agent: None, None),
    ],
)
def test_a_cache_miss_names_where_the_prefix_changed_and_its_cost(database, change, place):
    Path("wiretape.toml").write_text('[prices."tai-*"]\ninput = 10\ncached = 1\noutput = 0\n')
    agent = Agent("Go", "Be brief. It is 10:04.")
    agent.settings["tools"] = [{"function": {"name": name}} for name in "ab"]
    agent.use(("a", {}, "one"), tokens=9000, cached=0)
    agent.use(("a", {}, "two"), tokens=10_000, cached=8960)
    change(agent)
    agent.answer("Done.", tokens=11_000, cached=1000)
    chat.store(database, *agent.calls)
    invoke("reanalyze")
    first, hit, miss = (turn["cache_miss"] for turn in turns(database))
    assert (first, hit, miss["place"], miss["cost_usd"]) == (None, None, place, pytest.approx(0.081))
    for shown in invoke("show", 3), invoke("show", "--session", "test"):
        assert "1,000 cached tokens where call 2 left 10,000, which cost $0.0810 more" in shown.stdout


def test_a_server_without_a_cache_has_no_misses(database):
    agent = Agent("Go")
    agent.answer("Gone.", tokens=9000, cached=0)
    agent.ask("On").answer("On.", tokens=9100, cached=0)
    assert [turn["cache_miss"] for turn in turns(database, *agent.calls)] == [None, None]


def test_anthropics_results_stand_beside_their_calls(database):
    call = {"type": "tool_use", "id": "toolu_1", "name": "Bash", "input": {}}
    events = dialects.anthropic_events(
        [call, {"type": "input_json_delta", "partial_json": ""}], reason="tool_use"
    )
    result = {"type": "tool_result", "tool_use_id": "toolu_1", "content": "denied", "is_error": True}
    history = [
        said("user", "Go"),
        said("assistant", [call]),
        said("user", [result, {"type": "text", "text": REMINDER}]),
    ]
    url = "https://llm.invalid/v1/messages"
    first, second = turns(
        database,
        chat.recording(events, url=url, body=chat.question(messages=history[:1])),
        chat.recording([], url=url, body=chat.question(messages=history), started_us=chat.STARTED_US + 10**6),
    )
    assert [(tool["result"], tool["failed"]) for tool in first["tools"]] == [("denied", True)]
    assert (second["number"], second["asked"], second["context"][0]["text"]) == (2, [], REMINDER)


@pytest.mark.parametrize(
    "fields",
    [
        {"inputs": [said("user", "Hi"), {"type": "function.result", "tool_call_id": "1", "result": "42"}]},
        {
            "input": [
                {"type": "user_input", "content": [{"type": "text", "text": "Hi"}]},
                {"type": "function_result", "call_id": "1", "result": "42"},
            ]
        },
        {
            "thread": {"messages": [said("user", "Hi")]},
            "tool_outputs": [{"tool_call_id": "1", "output": "42"}],
        },
        {"message": "Hi", "tool_results": [{"call": {"name": "sum"}, "outputs": [{"text": "42"}]}]},
    ],
    ids=["mistral", "interactions", "assistants", "cohere-v1"],
)
def test_the_rarer_dialects_requests_are_conversations(fields):
    parts = [(part.kind, part.text) for part in read_prompt(fields).parts]
    assert parts == [("user_text", "Hi"), ("tool_result", "42")]


def test_a_session_that_is_not_there_or_is_given_as_an_id(database):
    chat.store(database, chat.recording())
    assert "did you mean 'test'?" in refusal("show", "--session", "tset")
    assert invoke("show", "test").stdout == invoke("show", "--session", "test").stdout
    assert "--session NAME" in invoke("show", status=2).stderr


def test_each_image_keeps_its_question_and_a_prefill_is_no_answer(database):
    shown = turns(database, *map(asking_about, "ABC"))
    assert [[part["kind"] for part in turn["asked"]] for turn in shown] == [["media", "user_text"]] * 3
    assert len({turn["asked"][0]["text"] for turn in shown}) == 3
    assert [turn["prefill"][0]["text"] for turn in shown] == ["{"] * 3
    difference = json.loads(invoke("diff", "1", "2", "--json", status=1).stdout)["first"]
    assert (difference["side"], difference["subject"]) == ("request", "question")


def test_every_choice_is_shown(database):
    choices = [{"index": n, "delta": {"content": f"Guess {n}"}, "finish_reason": "stop"} for n in range(2)]
    chat.store(database, chat.recording([f"data: {json.dumps({'choices': choices})}\n\n".encode()]))
    for command in ("show 1", "show --session test", "export --format html -o -"):
        assert "Guess 1" in invoke(*command.split()).stdout


def test_an_image_that_the_provider_s_tool_made_is_its_result_and_is_compared(database):
    def drawing(image):
        output = [{"type": "image_generation_call", "id": "ig_1", "result": image}]
        body = json.dumps({"object": "response", "status": "completed", "output": output}).encode()
        return chat.recording([body], url="https://llm.invalid/v1/responses", body=b'{"input": "Draw"}')

    chat.store(database, drawing("aW1nQQ=="), drawing("aW1nQg=="))
    assert "result   [image, 4 B" in invoke("show", "--session", "test").stdout
    assert "checksum" in invoke("diff", "1", "2", status=1).stdout


def test_a_prefilled_call_continues_the_one_before_and_a_resumed_answer_asks_nothing(database):
    history = [said("user", "One?"), said("assistant", "{")]
    first = anthropic_call(history, dialects.text_block(['"one": "is the first"}']))
    history = [history[0], said("assistant", '{"one": "is the first"}'), said("user", "Two?")]
    second = anthropic_call([*history, said("assistant", "{")], dialects.text_block(['"two": "is the']))
    third = anthropic_call([*history, said("assistant", '{"two": "is the')], dialects.text_block([' next"}']))
    shown = turns(database, first, second, third)
    assert [turn["call"]["previous"] for turn in shown] == [None, 1, 2]
    assert [[part["text"] for part in turn["asked"] + turn["prefill"]] for turn in shown] == [
        ["One?", "{"],
        ["Two?", "{"],
        [],
    ]


def test_an_answers_blocks_keep_their_order_and_code_stays_code(database):
    (turn,) = turns(database, interleaved())
    assert [[each["block"] for each in turn[key]] for key in ("answer", "tools")] == [[0, 1, 3, 4], [2, 5]]
    invoke("export", "-o", "run.html")
    for shown in invoke("show", "test").stdout, invoke("show", "1").stdout, Path("run.html").read_text():
        assert in_order(BLOCKS, shown)
        assert "edits[0].code" in shown
        assert "\\n" not in shown


@pytest.mark.skipif(not corpus.CASES, reason="the corpus is absent")
def test_real_answers_keep_every_block_in_order(database):
    recordings = {name: case.recording for name, case in corpus.CASES.items()}
    ids = chat.store(database, *recordings.values())
    shown = {turn["call"]["id"]: turn for turn in turns(database)}
    fetching = shown[ids[list(recordings).index("anthropic-server-tool-web-fetch")]]
    assert [(tool["block"], bool(tool["result"])) for tool in fetching["tools"]] == [(0, True)]
    for call_id, case in zip(ids, corpus.CASES.values(), strict=True):
        if call_id in shown and case.expect["text"]:
            texts = [part["text"] for part in shown[call_id]["answer"] if part["kind"] == "assistant_text"]
            assert "".join(texts) == case.expect["text"], case.recording.uid


def test_an_error_page_shows_its_words_and_a_text_attachment_its_text(database):
    page = b"<html><style>%b</style><body><h1>Bad gateway</h1></body></html>" % (b"p { color: red } " * 999)
    headers = (("Content-Type", "text/html"), ("Content-Encoding", "gzip"))
    source = {"type": "text", "media_type": "text/plain", "data": "The lease ends in May."}
    body = chat.question(messages=[said("user", [{"type": "document", "source": source}])])
    chat.store(database, chat.recording([gzip.compress(page)], status=502, headers=headers, body=body))
    invoke("export", "-o", "run.html")
    for shown in invoke("show", "test").stdout, Path("run.html").read_text():
        assert "Bad gateway" in shown
        assert "The lease ends in May." in shown
