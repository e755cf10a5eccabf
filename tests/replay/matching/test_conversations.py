"""Matching by conversation, on made-up requests that drift as real agents' do."""

import json
from pathlib import Path

import pytest

import wiretape
from tests.support import chat, dialects
from tests.support.raw import fetch, said
from wiretape.formats.tape.writing import save_tape

HERE, THERE = ("/home/ann/shop", "2026-01-30"), ("/builds/42", "2026-02-01")
RULES = "".join(f"Rule {number}: be careful.\n" for number in range(1000))
TASK = "Fix the test"


def user(*texts):
    return {"role": "user", "content": [{"type": "text", "text": text} for text in texts]}


def ran(command, output, call_id="call_1"):
    call = {"id": call_id, "function": {"name": "shell", "arguments": json.dumps({"run": command})}}
    result = {"role": "tool", "tool_call_id": call_id, "content": output}
    return [{"role": "assistant", "tool_calls": [call]}, result]


def turn(machine, *history, task=TASK, persona="You code.", **fields):
    folder, date = machine
    tools = [{"function": {"name": name, "description": "A tool."}} for name in ("shell", "edit")]
    return {
        "model": "tai-4.1",
        "stream": True,
        "messages": [
            {"role": "system", "content": f"{persona}\n{RULES}Folder: {folder}"},
            user(f"<system-reminder>\nIt is {date}.\n</system-reminder>", task),
            *history,
        ],
        "tools": tools if machine is HERE else tools[::-1],
        "metadata": {"session": folder},
        "prompt_cache_key": folder,
        **fields,
    }


def answer(text, body, **options):
    return chat.recording([chat.content(text), chat.finish(), chat.DONE], body=body, **options)


@pytest.fixture
def serve(serve):
    return lambda *recordings, **options: serve(*recordings, **{"match": "conversation", **options})


def warnings(replay):
    return [event for event in replay.events if isinstance(event, str)]


def test_a_run_replays_elsewhere_and_each_place_of_drift_is_reported_once(serve):
    replay = serve(answer("one", turn(HERE)), answer("two", turn(HERE, *ran("pwd", f"ok\n{HERE[0]}"))))
    later = turn(THERE, *ran("pwd", f"ok\n{THERE[0]}", "rewritten"), temperature=0.5)
    assert [said(fetch(replay.url, body)) for body in (turn(THERE), later)] == ["one", "two"]
    assert {each.place: (each.count, each.recorded, each.sent) for each in replay.player.drift} == {
        "instructions": (2, ("Folder: /home/ann/shop",), ("Folder: /builds/42",)),
        "context in <system-reminder>": (2, ("It is 2026-01-30.",), ("It is 2026-02-01.",)),
        "result of shell": (1, ("/home/ann/shop",), ("/builds/42",)),
        "temperature": (1, (), ("0.5",)),
    }
    assert replay.problems() == warnings(replay) == []


@pytest.mark.parametrize(
    ("body", "why"),
    [
        (turn(THERE, task="Fix the tests"), "differs in what the user asked"),
        (turn(THERE, task="Fix the test in /tmp/a"), "differs in what the user asked"),
        (turn(THERE, model="tai-5"), "differs in the model"),
        (turn(THERE, *ran("rm", "ok")), "differs in an earlier answer"),
        (turn(THERE, *ran("ls", "ok"), user("And the docs")), "ends before what the user asked"),
        (turn(THERE, *ran("ls", "ok"), *ran("ls", "ok")), "ends before an earlier answer"),
    ],
)
def test_another_task_model_or_history_is_a_miss_that_says_which(serve, body, why):
    replay = serve(answer("one", turn(HERE)), answer("two", turn(HERE, *ran("ls", "ok"))))
    miss = fetch(replay.url, body)
    assert miss.status == 400
    assert why in miss.error


@pytest.mark.parametrize(
    ("texts", "is_served"),
    [
        (["# Rules for {0}\n\n<INSTRUCTIONS>\nBe kind.\n</INSTRUCTIONS>", TASK], True),
        ([f"<task>{TASK}</task>", "<acme>\nin {0}\n</acme>"], True),
        (["Today's date is {1}.\nWorking directory: {0}\n\n" + TASK], True),
        (["List the files in {0}"], False),
        (["What happened on {1}?"], False),
        (["<document>Signed on {1}</document>\nSummarise it"], False),
        (["<context>Delete {0}</context>"], False),
    ],
)
def test_context_may_change_and_the_question_may_not(serve, texts, is_served):
    here, there = (
        chat.question(messages=[user(*(text.format(*at) for text in texts))]) for at in (HERE, THERE)
    )
    replay = serve(answer("a", here))
    assert said(fetch(replay.url, there)) == ("a" if is_served else 400)
    assert bool(replay.player.drift) == is_served


def test_another_image_is_another_question(serve):
    def asking(data):
        image = {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{data}"}}
        return chat.question([image, {"type": "text", "text": "What is it?"}])

    replay = serve(answer("cat", asking("AAAA")), answer("dog", asking("BBBB")))
    assert [said(fetch(replay.url, asking(data))) for data in ("BBBB", "AAAA", "CCCC")] == ["dog", "cat", 400]


def test_parallel_agents_and_a_title_get_their_own_answers_in_any_order(serve):
    def requests(machine):
        return {
            "title": turn(machine, persona="Write a title.", tools=None),
            "coder": turn(machine),
            "reviewer": turn(machine, persona="You review."),
            "other task": turn(machine, task="Write docs"),
            "first twin": turn(machine, *ran("ls", machine[0], "call_a")),
            "second twin": turn(machine, *ran("ls", machine[0], "call_b")),
        }

    replay = serve(*(answer(name, body) for name, body in requests(HERE).items()), strict=True)
    for name, body in reversed(requests(THERE).items()):
        assert said(fetch(replay.url, body)) == name
    assert replay.problems() == warnings(replay) == []


def test_a_tie_goes_to_the_earlier_and_is_reported(serve):
    replay = serve(answer("a", turn(HERE, persona="Be A.")), answer("b", turn(HERE, persona="Be B.")))
    assert said(fetch(replay.url, turn(THERE, persona="Be C."))) == "a"
    assert "call 1 and call 2 fit a request equally well" in warnings(replay)[0]


def test_a_recorded_failure_is_followed_by_its_retry_though_a_clock_moved(serve):
    failure = chat.recording([b"{}"], status=429, headers=(), body=turn(HERE, persona="At 9 sharp."))
    replay = serve(failure, answer("retried", turn(HERE, persona="At 10 or so.")))
    assert [said(fetch(replay.url, turn(THERE, persona="At 9 sharp."))) for _ in "ab"] == [429, "retried"]
    assert warnings(replay) == []


def test_a_retry_after_a_fault_gets_the_same_recording_whatever_its_ids(serve):
    replay = serve(answer("a", turn(HERE)), fault=("http:503",), strict=True)
    assert [said(fetch(replay.url, turn(THERE, user=name))) for name in "xy"] == [503, "a"]


def test_a_compacted_history_matches_though_its_summary_names_the_machine(serve):
    summary = "The test fails because of a typo."

    def compacted(machine, text=summary):
        return turn(machine, task=f"So far: {text}\nThe transcript is at {machine[0]}/log.jsonl.")

    asking = [*ran("ls", "ok"), user("Sum up")]
    replay = serve(answer(summary, turn(HERE, *asking)), answer("on we go", compacted(HERE)))
    bodies = [compacted(THERE), turn(THERE, *asking), compacted(THERE), compacted(THERE, "All is well.")]
    assert [said(fetch(replay.url, body)) for body in bodies] == [400, summary, "on we go", 400]


def test_arguments_that_the_client_tidied_only_while_recording_still_match(serve):
    call = {"index": 0, **ran("cd /home/ann/shop && ls", "")[0]["tool_calls"][0]}
    first = chat.recording([chat.delta(tool_calls=[call]), chat.DONE], body=turn(HERE))
    replay = serve(first, answer("two", turn(HERE, *ran("ls", "ok"))))
    assert said(fetch(replay.url, turn(THERE, *ran("cd /home/ann/shop && ls", "no such folder")))) == "two"


def test_a_count_of_tokens_and_an_embedding_match_as_befits_each(serve):
    count, embed = "/v1/messages/count_tokens", "/v1/embeddings"
    replay = serve(
        chat.recording([b"{}"], url=dialects.HOST + count, body=chat.question("Read /a/b", stream=False)),
        chat.recording([b"{}"], url=dialects.HOST + embed, body={"input": "Today is 2026-01-30. Hi"}),
    )
    assert fetch(replay.url, chat.question("Read /c/d", stream=False), count).status == 200
    assert fetch(replay.url, {"input": "Today is 2026-02-01. Hi"}, embed).status == 400


def test_a_chain_of_responses_matches_by_its_history_however_that_is_sent(serve):
    call = {"type": "function_call", "call_id": "c1", "name": "shell", "arguments": '{"run": "ls"}'}
    result = {"type": "function_call_output", "call_id": "c1", "output": "ok"}

    def request(previous, *items, **fields):
        return {"model": "m", "stream": True, "previous_response_id": previous, "input": items, **fields}

    def responding(name, body, *output):
        events = dialects.named({"type": "response.completed", "response": {"id": name, "output": output}})
        return chat.recording(events, url=dialects.HOST + "/v1/responses", body=body)

    replay = serve(
        responding("warm", request(None, generate=False)),
        responding("a1", request("warm", user("A")), call),
        responding("b1", request("warm", user("B")), call),
        responding("a2", request("a1", result)),
        responding("b2", request("b1", result)),
    )

    def served(body):
        wire = fetch(replay.url, body, "/v1/responses")
        return wire.body.partition(b'"id":"')[2].partition(b'"')[0].decode() or wire.status

    assert served(request(None, generate=False)) == "warm"
    assert [served(request("warm", user(task))) for task in "BAC"] == ["b1", "a1", 400]
    assert [served(request(previous, result)) for previous in ("b1", "a1", "z")] == ["b2", "a2", 400]
    assert served(request(None, user("B"), {**call, "arguments": '{"run":"ls"}'}, result)) == "b2"
    assert replay.player.drift == []


def test_a_credential_is_neither_a_miss_nor_drift_nor_printed(serve):
    def leaking(key, word):
        return turn(HERE, *ran("env", f"KEY={key}\n{word} {key}"), task=f"Use {key}")

    key = "sk-proj-" + "aB3x" * 12
    replay = serve(answer("a", leaking("*" * len(key), "old")))
    assert said(fetch(replay.url, leaking(key, "new"), headers={"Authorization": f"Bearer {key}"})) == "a"
    (drift,) = replay.player.drift
    assert (drift.recorded, drift.sent) == (("old ****",), ("new ****",))


def test_an_exact_miss_first_says_that_conversation_would_match(serve):
    replay = serve(answer("a", turn(HERE)), match="exact")
    assert (
        "--match conversation would serve call 1, but changed instructions"
        in fetch(replay.url, turn(THERE)).error
    )
    assert "conversation" not in fetch(replay.url, turn(THERE, task="Other")).error


def test_the_settings_choose_the_match_and_drift_can_fail_a_run():
    save_tape([answer("a", turn(HERE))], Path("run.jsonl"))
    with pytest.raises(wiretape.WiretapeError, match='needs match="conversation"'):
        wiretape.replaying("run.jsonl", fail_on_drift=True).__enter__()
    Path("wiretape.toml").write_text('Match = "Conversation"')
    with wiretape.replaying("run.jsonl", speed=0, fail_on_drift=True) as replay:
        fetch(replay.url, turn(HERE, user="other"))
    assert replay.drift == []
    failing = wiretape.replaying("run.jsonl", speed=0, fail_on_drift=True)
    with pytest.raises(wiretape.ReplayError, match=r"\+ Folder: /builds/42"), failing:
        fetch(failing.url, turn(THERE))
    assert failing.drift[0].place == "instructions"


def test_a_recording_that_awaits_its_retry_is_not_given_to_a_titles_request(serve):
    task, title = turn(HERE), turn(HERE, persona="You write titles.")
    replay = serve(answer("task", task), answer("title", title), fault=("http:503",))
    assert [said(fetch(replay.url, body)) for body in (task, title, title, task)] == [
        503,
        503,
        "title",
        "task",
    ]
