"""The questions and answers of the made-up history."""

import re
from typing import NamedTuple


class Topic(NamedTuple):
    question: str
    thoughts: list[str]
    words: list[str]


def words(text: str) -> list[str]:
    """Split a text into the deltas of a stream."""
    return re.findall(r"\s*\S+", text)


def _topic(question: str, thoughts: str, answer: str) -> Topic:
    return Topic(question, words(thoughts), words(answer))


TOPICS = (
    _topic(
        "Why was I charged twice for one order?",
        "Probably an authorisation hold.",
        "One of the two lines is a hold that your bank placed when you ordered. The other is the real "
        "charge, made when the parcel left. The hold drops off by itself within five working days, and "
        "you pay only once.",
    ),
    _topic(
        "Can I return a kettle after 40 days?",
        "Past the window, but the warranty applies.",
        "Returns close after 30 days, but the kettle has a two-year warranty. If it is faulty, send a "
        "photo of the label under its base, and we will post a new one and a prepaid box for the old one.",
    ),
    _topic(
        "Summarise this ticket for the night shift.",
        "Keep the deadline first.",
        "The customer needs the parcel by Friday. Tracking has not moved since Monday, and the carrier "
        "has opened a search. If there is no news by noon, send a replacement by express.",
    ),
    _topic(
        "Is it safe to retry the checkout request?",
        "It depends on idempotency.",
        "Only with an idempotency key. Without one, a request that timed out may still have gone through, "
        "and a retry would place a second order. Make the key when the basket is confirmed, and send the "
        "same one on every attempt.",
    ),
    _topic(
        "How do I change the address on a subscription?",
        "Mention the cut-off.",
        "Open Account, then Subscriptions, and choose Edit address. A change made before six in the "
        "evening applies to the next box.",
    ),
)
