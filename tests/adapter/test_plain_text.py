"""What a head takes a state's author to have written, and the words that it reads there."""

import random

import pytest

from logitgate_adapter.contract.plain_text import EXCERPT_CHARS, passages_of, words_of
from logitgate_adapter.engine.words import terms_of
from tests.support.mails import WRAPPERS, with_thread

TEXT = "My parcel has not come, and it was due on Monday."


def terms(state):
    return [(it.hashes.tolist(), it.amounts.tolist()) for it in terms_of(passages_of(state))]


@pytest.mark.parametrize(
    "mail",
    [
        WRAPPERS["footer"](TEXT),
        WRAPPERS["html"](TEXT),
        WRAPPERS["html"](WRAPPERS["footer"](TEXT).replace("\n", "<br>")),
        with_thread(TEXT, "Your invoice is attached."),
        f"{TEXT}\r\n\r\n-----Original Message-----\r\nFrom: Desk\r\nYour invoice is attached.",
        f"{TEXT}\n\nVon: Desk\nGesendet: Montag\n\nIhre Rechnung",
        f"{TEXT}\nAm 3.3.2026 um 09:14 schrieb Desk:\nIhre Rechnung",
        f"On 3 March 2026, Desk wrote:\n> Your invoice is attached.\n{TEXT}",
        f"<div>{TEXT}</div><blockquote>Your invoice is attached.</blockquote>",
        f"<blockquote><p>Your invoice is attached.</p></blockquote><p>{TEXT}</p>",
        f"{TEXT}\n\nMit freundlichen Grüßen\nAda\nEinkauf",
        f"{TEXT}\n-- \nAda",
        f"{TEXT} 3f2504e0-4f89-11d3-9a0c-0305e82c3301",
    ],
)
def test_the_model_is_shown_what_the_author_wrote(mail):
    assert passages_of(mail).excerpt == TEXT


@pytest.mark.parametrize(
    "text",
    [
        "List<String> fails if a < b and c > d, see #include <stdio.h>",
        "Thanks",
        "Hi team,\nThanks\nMy card was stolen",
        "Please change the booking below.\nFrom: London\nTo: Paris\nI want to cancel",
        "The sync fails, and details follow.\n--- Error message ---\nConnection refused",
        "This is the second time that I ask.\nOn 3 May I wrote about this:\nMy card was stolen",
        "TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256 fails at /api/v2/invoices/20240131/pdf",
        "I typed <!-- in the editor, where price<max and a<b and qty>0",
        "Set CURLOPT_SSL_CIPHER_LIST_FOR_PROXIES in docs/libcurl/opts/README",
        "Name: Ada\nTopic: refund\nThanks for nothing, I want my money",
    ],
)
def test_what_only_looks_like_wrapping_stays(text):
    assert passages_of(text).excerpt == text


def test_a_bare_forward_shows_the_quote_and_the_words_miss_nothing():
    forward = {"Subject": "FW: A message from the contact form", "Body": with_thread("FYI", TEXT)}
    assert passages_of(forward).excerpt.endswith(TEXT)
    found = passages_of(f"{TEXT}\nRegards\nAda\nP.S. Cancel it\n> earlier")
    assert found.aside == "Regards\nAda\nP.S. Cancel it\nearlier"


def test_a_long_body_cuts_off_no_subject_and_the_order_of_fields_changes_nothing():
    state = {"Body": "word " * 9000, "Subject": "Refund"}
    excerpt = passages_of(state).excerpt
    assert excerpt.startswith("Refund\nword") and len(excerpt) == EXCERPT_CHARS
    assert terms(state) == terms(dict(reversed(state.items())))
    assert terms({"from": "ada", "to": "bo"}) != terms({"from": "bo", "to": "ada"})


def test_words_keep_their_vowel_signs_and_lose_addresses_and_long_numbers():
    assert words_of("दिन दान, 我的 PIN: 06 12 34 56, 12 ada@example.com?") == [
        *("दिन", "दान", "我", "的", "pin", "0", "12", "0", "?")
    ]


def test_the_terms_of_stored_heads_never_change():
    assert terms({"a": "Top up, top"}) == [
        (
            [
                910854983,
                1513235061,
                2058036087,
                2648022249,
                2670455298,
                2810874744,
                3057691981,
                3070085897,
                3505613300,
            ],
            [2, 1, 2, 1, 1, 2, 1, 1, 2],
        )
    ]


def test_any_text_has_an_excerpt_and_terms():
    draw = random.Random(0)
    pieces = [
        "<p>",
        "</p>",
        "<!--",
        "<style>",
        "&#0;",
        f"&#{'1' * 5000};",
        "<blockquote>",
        "&#xd800;",
        ">",
        "\n",
        "--",
        " ",
        "é",
        "a",
        "\0",
    ]
    for _ in range(300):
        passages = passages_of("".join(draw.choices(pieces, k=draw.randint(1, 12))))
        assert passages.excerpt.strip().encode()
        assert all(len(it.hashes) for it in terms_of(passages))


def test_a_reference_of_thousands_of_digits_is_dropped_however_it_is_put_together():
    for start in ("&#", "&#<b>"):
        assert passages_of(f"before {start}{'1' * 5000}; after").own == {"": "before after"}
